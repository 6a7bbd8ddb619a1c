"""Tasks without a fault, from outside the training domains."""

import pytest
from shop import by_name, write_shop
from support import FP32, ROOT, cli, lines, scripted_server

from mulligan import MulliganError, Run, compare
from mulligan.core.recipe import Recipe
from mulligan.eval.suites.regression import outside_domains


def test_the_domains_are_bfcl_or_else_those_that_are_not_trained_on(monkeypatch):
    def domains(trained, split="validation"):
        return outside_domains(Recipe(model="", world={"domains": trained}, eval={"split": split}))

    assert domains(None) == ("bfcl",)
    assert domains(["bfcl", "crm"]) == ("cloud", "messaging", "payments", "storage", "ticketing")
    monkeypatch.setattr("mulligan.eval.suites.regression.find_spec", lambda name: None)
    assert domains(None) == () and "git" in domains(["crm"], "test")
    with pytest.raises(MulliganError, match=r"has crm, which world.domains trains on"):
        outside_domains(Recipe(model="", eval={"regression_domains": ["crm"]}))


def test_a_model_that_has_lost_its_manners_elsewhere_fails_the_gate(tmp_path):
    write_shop(tmp_path, ("system=", 'split="validation", system='))
    options = ["model=unused", f"eval.regression_domains=['{tmp_path / 'shop.py'}']", "eval.regression_tasks=500"]
    with scripted_server(lambda body: by_name(body) if body["model"] == "careful" else {"content": "Done: R1."}) as (
        url,
        _,
    ):
        found = Run("smoke", tmp_path / "run", options).evaluate_suite("regression", [f"careful@{url}", f"lost@{url}"])
    before, after = (one["measures"]["passed"] for one in found.values())
    assert before["value"] > 0.4 and after["value"] == 0 and before["n"] < 500
    assert not compare(*(f"{tmp_path / 'run'}:{name}" for name in found), suite="regression")["gate"]["passed"]


def test_a_run_ends_with_it_and_its_verdict_is_against_the_base_model(smoke_copy):
    options = [FP32, "eval.regression_tasks=3", "eval.regression_domains=[library.py]"]
    (smoke_copy / "library.py").write_text((ROOT / "tests/released/0.1.0/library.py").read_text())
    result = cli("run", smoke_copy / "recipe.yaml", "--out", smoke_copy, *options)
    assert "The tasks are of library" in result.stdout
    assert "the gate outside the training domains against base" in result.stdout
    assert len(lines(smoke_copy / "eval/dpo/regression.jsonl")) == 3
    assert "outside the training domains against base" in (smoke_copy / "report-tables/report.md").read_text()


def test_tasks_that_the_base_model_cannot_do_show_no_loss_and_pass_nothing(tmp_path):
    options = ["model=unused", "eval.regression_tasks=80", "eval.regression_domains=[payments]"]
    options.append("world.domains=[cloud]")
    with scripted_server(lambda body: {"content": "Sorry."}) as (url, _):
        found = Run("smoke", tmp_path, options).evaluate_suite("regression", [f"a@{url}", f"b@{url}"])
    compared = compare(*(f"{tmp_path}:{name}" for name in found), suite="regression")
    assert not compared["gate"]["passed"] and "too few of these tasks" in compared["notes"][0]
