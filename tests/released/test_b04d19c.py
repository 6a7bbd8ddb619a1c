"""Run folders that the release at b04d19c wrote, with make_b04d19c.py. Never remake them.

`run` has the reference voice, the plain tier and adapters. `shop` has a user's environment, the student's voice and a
served teacher. `printed.jsonl` has what the release's own commands printed.
"""

import json
import shutil
from pathlib import Path

import pytest
from stored import assert_holds, outputs, stored_run
from support import cli, counts, lines

from mulligan import MulliganError, compare, run_study, write_report
from mulligan.core.folder import RunFolder
from mulligan.core.recipe import Source
from mulligan.core.recipe_file import load_recipe
from mulligan.core.stage_graph import eval_stage, suite_stage
from mulligan.eval.suites.gates import GATED

STORED = Path(__file__).with_name("b04d19c")
PRINTED = {line["command"]: line["printed"] for line in lines(STORED / "printed.jsonl")}
MODEL = "0.1.0/run/tiny-random"
PLAY_TASKS, DPO = ("reflection", "regression", "onsets"), Source(name="dpo")
both = pytest.mark.parametrize("name", ["run", "shop"])


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    shutil.copytree(STORED.parent / MODEL, tmp_path / MODEL)
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / STORED.name))


def edit_manifest(name, change):
    manifest = json.loads((path := Path(name, "manifest.json")).read_text())
    change(manifest["stages"])
    path.write_text(json.dumps(manifest))


@pytest.mark.parametrize("command", PRINTED)
def test_stats_and_compare_give_the_figures_that_they_gave(command):
    result = cli(*command.split(), "--json")
    assert result.exit_code == 0, result.output
    assert_holds(json.loads(result.stdout), PRINTED[command])


@pytest.mark.parametrize(("name", "baseline", "candidate"), [("run", "clean", "dpo"), ("shop", "retry", "reference")])
def test_a_report_is_written(name, baseline, candidate):
    write_report(name, baseline=baseline, candidate=candidate)
    text = Path(name, "report-tables/report.md").read_text(encoding="utf-8")
    assert f"the gate against {baseline}" in text.partition("\n")[0] and "out of date" not in text


@both
@pytest.mark.parametrize(("form", "file"), [("parquet", "sft.parquet"), ("hub", "README.md"), ("openai", "sft.jsonl")])
def test_the_data_is_exported(name, form, file):
    stored_run(name).export(form)
    exported = Path(name, "export", form, file)
    assert exported.stat().st_size > 0
    if form == "openai":
        assert len(lines(exported)) == counts(STORED / name, "build")["sft_rows"]


def test_the_worlds_episodes_are_exported_as_pararecover_rows():
    assert stored_run("run").export("pararecover")["level1.jsonl"] == 3


def test_the_model_is_exported():
    for form in ("adapter", "merged"):
        stored_run("run").export(form)
    weights = "adapter_model.safetensors"
    assert Path("run/export/adapter", weights).read_bytes() == (STORED / "run/adapters/dpo" / weights).read_bytes()
    assert Path("run/export/merged/model.safetensors").stat().st_size > 0


def test_removed_values_are_read_in_a_folders_own_recipe_and_refused_in_any_other():
    recipe = load_recipe("run/recipe.yaml")
    assert (recipe.generate.voice, recipe.world.tier) == ("none", "realistic")
    with pytest.raises(MulliganError, match=r"has been removed\. To upgrade"):
        load_recipe(shutil.copy("run/recipe.yaml", "mine.yaml"))


@both
def test_its_stages_are_up_to_date(name):
    before, run = outputs(name), stored_run(name)
    for stage in (run.generate, run.score, run.build, *[run.train] * (name == "run")):
        stage()
    assert outputs(name) == before


def test_a_real_change_still_makes_a_migrated_stage_due():
    for change, cause in (("world.tier=hard", "world.tier"), ("generate.voice=student", "generate.voice")):
        with pytest.raises(MulliganError, match=f"was run with {cause}="):
            stored_run("run", change).build()


def test_a_run_that_asked_the_student_only_for_answers_is_up_to_date():
    """Its settings now mean calls alone, which depend on neither the student nor twins."""
    calls_alone = {"generate.voice": "none", "generate.student_samples": 0}
    stored_run("shop").train()
    edit_manifest("shop", lambda stages: stages["generate"]["settings"].update(calls_alone))
    before, run = outputs("shop"), stored_run("shop", *(f"{key}={value}" for key, value in calls_alone.items()))
    run.generate()
    run.train()
    assert outputs("shop") == before


def test_the_earlier_hashes_of_tasks_are_not_compared_and_todays_are():
    def said(key):
        def store(stages):
            stages["eval/retry"]["counts"] = {key: {"shop": "another"}}

        edit_manifest("shop", store)
        return cli("eval", "shop/recipe.yaml", "--out", "shop", "--policy", "retry").stderr

    Path("shop/eval/retry/trials.jsonl").unlink()
    stored_run("shop").evaluate(["retry"])
    assert "shop" in counts(Path("shop"), "eval/retry")["task_hashes"]
    assert "up to date" in said("task_versions") and "up to date" not in said("task_hashes")


@pytest.mark.parametrize(
    ("suite", "definition", "stands"),
    [("logs", 2, True), ("bfcl", 1, True), ("memory", 2, False), *((name, 1, False) for name in PLAY_TASKS)],
)
def test_a_suites_stored_results_stand_only_if_its_rules_are_the_same(suite, definition, stands):
    """`definition` is the one that this release stored with that suite's stage and cases."""
    stage = suite_stage(eval_stage(RunFolder(Path("run")), load_recipe("run/recipe.yaml"), "dpo", DPO), suite)
    assert (stage.definition == definition) == stands
    assert suite not in GATED or GATED[suite].definition == stage.definition


@both
def test_it_is_built_and_trained_on_again_with_its_control(name):
    shutil.rmtree(f"{name}/data")
    shutil.rmtree(f"{name}/adapters", ignore_errors=True)
    run = stored_run(name)
    assert run.build()["dpo_pairs"] > 0
    assert_holds(lines(Path(name, "data/sft.jsonl")), lines(STORED / name / "data/sft.jsonl"))
    trained = run.train()
    assert trained["clean"]["tokens"] >= trained["sft"]["tokens"] + trained["dpo"]["tokens"]
    assert {row["trace"]["faults"] for row in lines(Path(name, "data/clean.jsonl"))} == {"none"}
    before = outputs(name)
    stored_run(name).train()  # from the recipe that has just been saved
    assert outputs(name) == before
    assert run.evaluate(["dpo"])["dpo"]["pass_at_1"]["n"] > 0


def test_its_control_alone_is_trained_again_without_twins():
    shutil.rmtree("run/adapters/clean")
    assert stored_run("run").train(["clean"])["clean"]["rows"] > 0 and not Path("run/data/twins.jsonl").exists()


def test_its_adapters_are_evaluated():
    shutil.rmtree("run/eval")
    found = stored_run("run").evaluate(["clean", "sft", "dpo"])
    assert [one["pass_at_1"]["n"] for one in found.values()] == [2, 2, 2]


@pytest.mark.parametrize(("name", "policy"), [("run", "dpo"), ("shop", "retry")])
def test_trials_evaluated_now_are_not_compared_with_the_stored_ones(name, policy):
    shutil.copytree(f"{name}/eval/{policy}", "then")
    stored_run(name).evaluate([policy])
    with pytest.raises(MulliganError, match="by different rules"):
        compare("then", f"{name}:{policy}")


def test_a_studys_piece_stays_up_to_date_and_gives_the_figures_that_it_did(tmp_path):
    shutil.copytree(STORED / "study-pieces", tmp_path / "pieces")
    found = run_study(STORED / "study.yaml", tmp_path, arms=["base"])
    own = found["arms"]["base"]["all"]
    assert [round(100 * own[name]["value"]) for name in ("pass_at_1", "crsr", "control", "harm")] == [11, 19, 57, 17]
    assert not list(tmp_path.glob("seed-*"))
