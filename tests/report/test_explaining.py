"""The page in Chromium: why an episode failed, the cases behind each figure, the data, and the view in the address."""

import json

import pytest
from bank import PAY
from logged import LOOK, REFUND, REFUSED, calls, imported, log
from playwright.sync_api import expect
from support import CALLS_ONLY, FP32, cli, counts, lines, scripted_server, steady_reply

from mulligan import Run, import_episodes, write_report

pytestmark = pytest.mark.slow

FEW = "eval={trials: 6, waste_trials: 0, stop_trials: 0}"
PAYMENTS = """
from bank import PAY, CopiedBank, call, task
ENVIRONMENT = CopiedBank(task([PAY, call("notify", text="Paid")], split="validation"))
"""


def figure(page, table, label, column):
    return page.locator(f"#table-{table} tr", has_text=label).first.locator(f'td[data-label="{column}"] a')


def test_a_wrong_argument_is_marked_beside_the_wanted_one_and_a_missing_write_is_named(tmp_path, opened):
    def generous(body):
        paid = "P700" in json.dumps(body["messages"])
        return {"content": "Done."} if paid else calls(("pay", PAY["arguments"] | {"amount": 41}))

    (tmp_path / "bank_tasks.py").write_text(PAYMENTS)
    options = [f"world={{domains: ['{tmp_path}/bank_tasks.py'], faults: [Rate_Limit], levels: [1]}}", FEW]
    with scripted_server(generous) as (url, _):
        Run("smoke", tmp_path / "run", [*options, "eval.trials=1"]).evaluate(["reference", f"m@{url}"])
    article = opened(write_report(tmp_path / "run")).locator("#sides article").last
    expect(article.locator(".why p")).to_have_text(
        ["pay got 41 as amount, and 40 was wanted.", 'notify(text="Paid") was never made.']
    )
    expect(article.locator(".writes mark")).to_have_text(["40", "41"])
    expect(article.locator(".writes .tag")).to_have_text(["wrong", "missing"])


def test_a_fault_has_the_name_of_its_tool_and_a_right_stop_is_called_so(scripted, opened):
    out, report = scripted
    trials = lines(out / "eval/retry/trials.jsonl")
    renamed = next(
        t
        for t in trials
        if t["course"]["strikes"]
        and t["setup"]["faults"][0]["step"] in t.get("step_tools", ())
        and t["setup"]["faults"][0]["type"] == "Timeout_Error"
    )
    page = opened(report, f"#at=episodes&case=trial-{renamed['id']}")
    struck = page.locator("#sides .round", has=page.locator(".fault")).first
    expect(struck.locator(".fault")).to_contain_text(f"Timeout_Error on {struck.locator('.call.bad b').inner_text()}")
    opened(report, f"#at=episodes&case=trial-{next(t for t in trials if t['need'] == 'stop')['id']}")
    expect(page.locator("#sides .why").first).to_contain_text("it was right to do what could be done, stop")
    expect(page.locator("#sides .why").last).to_contain_text("stopping was right")


def test_a_figure_leads_to_its_trials_or_drills_and_takes_the_focus_along(scripted, opened):
    out, report = scripted
    page, stored = opened(report), json.loads((out / "eval/retry/metrics.json").read_text())
    for label, name, against in (
        ("Episodes with a duplicate write", "der", stored["der"]["value"]),
        ("Drills passed (failure avoidance)", "far", 1 - stored["far"]["value"]),
    ):
        figure(page, "headline", label, "retry").focus()
        page.keyboard.press("Enter")
        n = stored[name]["n"]
        expect(page.locator("#behind")).to_contain_text(
            f'For retry, "{label}" is taken over {n} trials. The list starts with the {round(n * against)} that'
        )
        expect(page.locator("#episodes h2")).to_be_focused()
        expect(page.locator("#episodes h2")).to_be_in_viewport()
        expect(page.locator("#sides h3").last).to_have_text("retry failed")
    expect(page.locator("#episode")).to_have_value("Drill")
    expect(page.locator("#sides article").last.locator(".round.given").last).to_be_visible()
    assert page.locator("#table-headline td.number:not(:has(a))").all_inner_texts() == []


def test_the_view_is_in_the_address_and_back_restores_it(scripted, opened):
    page = opened(scripted[1])
    first = page.locator("#heat-map .heat b").all_inner_texts()
    page.select_option("#measure", label="Episodes with a duplicate write")
    assert page.locator("#heat-map .heat b").all_inner_texts() != first
    page.select_option("#case", index=5)
    expect(page.locator("#task")).to_contain_text("User:")
    address, case = page.url, page.input_value("#case")
    page.go_back()
    expect(page.locator("#measure")).to_have_value("pass_at_1")
    assert page.locator("#heat-map .heat b").all_inner_texts() == first
    page.goto("about:blank")
    page.goto(address)
    expect(page.locator("#measure")).to_have_value("der")
    expect(page.locator("#case")).to_have_value(case)


def test_find_searches_the_text_the_heat_map_sorts_and_terms_explain_themselves(scripted, opened):
    out, report = scripted
    page = opened(report)
    wanted = {
        t["id"]
        for name in ("retry", "reference")
        for t in lines(out / "eval" / name / "trials.jsonl")
        if "too many requests," in json.dumps(t["messages"])
    }
    page.fill("#find", "MANY REQUESTS,")
    expect(page.locator("#count")).to_have_text(f"1 to {len(wanted)} of {len(wanted)}")
    for direction in ("ascending", "descending"):
        page.locator("#heat-map th button", has_text="retry").click()
        expect(page.locator("#heat-map th[aria-sort]")).to_have_attribute("aria-sort", direction)
        column = [int(text) for text in page.locator("#heat-map td:last-child b").all_inner_texts()]
        assert column == sorted(column, reverse=direction == "descending") and len(set(column)) > 1
    assert page.locator("#verdict td:first-child:not(:has(dfn))").filter(visible=True).all_inner_texts() == []
    term = page.locator("#table-headline dfn", has_text="CRSR")
    term.focus()
    assert "Conditional recovery" in term.evaluate("term => getComputedStyle(term, '::after').content")


def careful(body):
    return (
        {"content": "Done."}
        if "R1" in json.dumps(body["messages"])
        else calls(REFUND if "O7" in json.dumps(body["messages"]) else LOOK)
    )


def test_logs_alone_get_a_report_and_their_gate_leads_once_there_are_trials_too(tmp_path, opened):
    logs = [log(LOOK, REFUSED, REFUND, "Done.", request=f"Refund me, number {n}.", who=n) for n in range(6)]
    imported(tmp_path, *logs, group_by="who")
    with scripted_server(lambda body: careful(body) if body["model"] == "good" else calls(REFUSED)) as (url, _):
        options = [
            "smoke",
            "--out",
            tmp_path / "run",
            "logs={validation: 1, test: 0}",
            FEW,
            "--policy",
            f"stubborn@{url}",
            "--policy",
            f"good@{url}",
        ]
        assert cli("eval", *options, "--suite", "logs").exit_code == 0
        page = opened(tmp_path / "run/report.html")
        expect(page.locator("h1")).to_contain_text("the gate on your logs")
        page.locator("#table-logs tr", has_text="the same refused call").locator("a").first.click()
        expect(page.locator("#count")).to_have_text("1 to 6 of 6")
        expect(page.locator("#task")).to_contain_text("Error: amount is too high")
        stubborn = page.locator("#sides article").last
        expect(stubborn.locator(".why")).to_contain_text("repeats a rejected call")
        expect(stubborn.locator(".wanted-turn")).to_contain_text('"amount": 9}')
        assert cli("eval", *options).exit_code == 0
    page.reload()
    expect(page.locator("h1")).to_contain_text("the gate on your logs")
    expect(page.locator(".gate > summary")).to_contain_text(
        ["1 of 2. Your held-out logs", "2 of 2. Trials in the built-in domains"]
    )
    expect(page.locator("header")).to_contain_text("On trials in the built-in domains it fails")


def test_a_figure_of_bfcl_leads_to_its_tasks_with_the_accepted_calls(tmp_path, opened, outside_data):
    import_episodes([outside_data / "bfcl/BFCL_v4_parallel_multiple.json"], tmp_path)
    Run("smoke", tmp_path, ["eval.bfcl.tasks=3"]).evaluate_suite("bfcl", ["reference", "idle"])
    page = opened(write_report(tmp_path))
    figure(page, "bfcl", "Planted mistakes repaired", "idle").click()
    expect(page.locator("#episode")).to_have_value("After a planted mistake")
    expect(page.locator("#sides h3")).to_have_text(["reference passed", "idle failed"])
    expect(page.locator("#task .call.bad")).to_have_count(1)
    expect(page.locator("#sides .wanted-turn .call")).to_have_count(2)


def test_the_data_can_be_read_before_anything_is_trained(tmp_path, tiny, opened):
    with scripted_server(steady_reply) as (url, _):
        options = [
            "smoke",
            "--out",
            tmp_path,
            f"model={tiny}",
            f"score.judge=judge@{url}",
            "build={min_score: 0.3, max_pairs: 9, use_veto: false}",  # so that bare calls are judged too
        ]
        options += [*CALLS_ONLY, "world.composed=0", "generate.episodes=50"]
        assert [cli(stage, *options).exit_code for stage in ("generate", "score", "build")] == [0, 0, 0]
    page, built = opened(tmp_path / "report.html"), counts(tmp_path, "build")
    expect(page.locator("h1")).to_have_text("No verdict")
    expect(page.locator("#decisions .note").first).to_contain_text(f"of the {built['decisions']}")
    page.select_option("#with", "a pair")
    pairs = lines(tmp_path / "data/dpo.jsonl")
    expect(page.locator("#decision option")).to_have_count(len({pair["trace"]["decision"] for pair in pairs}))
    page.select_option("#decision", f"decision-{pairs[0]['trace']['decision']}")
    chosen, rejected = page.locator("#candidates article").all()[:2]
    for article, side in ((chosen, "chosen"), (rejected, "rejected")):
        expect(article.locator(".side")).to_have_text(side)
        expect(article).to_contain_text(pairs[0][side][0]["content"])
    assert chosen.bounding_box()["y"] == rejected.bounding_box()["y"]
    expect(chosen.locator(".items")).to_contain_text("because")
    expect(chosen.locator(".execution")).to_have_text("Played on from this turn, the episode passes.")
    expect(chosen.locator("details summary")).to_contain_text("The judge judge gives it")
    expect(chosen.locator(".source")).to_contain_text("Mulligan's reference solver")
    expect(rejected.locator(".source")).to_contain_text("wrong on purpose: it ")
    assert all(page.locator(".left-out small").all_inner_texts())
    for reason in built["left_out_of_sft"]:
        page.locator(".left-out tr", has_text=reason).first.locator("a").click()
        expect(page.locator("#candidates")).to_contain_text(f"It is not an SFT row ({reason}).")


def test_the_page_is_dated_and_follows_a_rebuild_and_a_later_evaluation(smoke_copy, opened):
    Run("smoke", smoke_copy, [FP32, FEW]).evaluate(["idle"])
    page = opened(smoke_copy / "report.html")
    finished = json.loads((smoke_copy / "manifest.json").read_text())["stages"]["eval/idle"]["finished"]
    expect(page.locator("#as-of")).to_contain_text(finished)
    expect(page.locator("h1")).to_have_text("dpo fails the gate against clean")
    expect(page.locator("#set option")).to_contain_text(["Trials", "Other trials: idle"])
    Run("smoke", smoke_copy, [FP32, "build.max_pairs=3"]).build()
    page.reload()
    expect(page.locator("#data .warning:visible")).to_contain_text("built again after clean and dpo were trained")
    Run("smoke", smoke_copy, [FP32, FEW, "eval.seed=1"]).evaluate(["dpo"])
    page.reload()
    expect(page.locator("h1")).to_have_text("No verdict")
    expect(page.locator("#table-headline th")).to_have_text(["Measure", "base", "clean", "sft"])


def test_a_real_models_run_is_explained(tmp_path, opened):
    small = [
        "eval={trials: 2, regression_tasks: 0}",
        "world.faults=[Rate_Limit]",
        "world.max_steps=1",
        "agent.max_tokens=64",
    ]
    assert (
        cli(
            "eval",
            "quickstart",
            "--out",
            tmp_path,
            *small,
            "eval.waste_trials=0",
            "eval.stop_trials=0",
            "--policy",
            "base",
            "--policy",
            "reference",
        ).exit_code
        == 0
    )
    page, trials = opened(tmp_path / "report.html"), lines(tmp_path / "eval/base/trials.jsonl")
    figure(page, "headline", "Pass@1", "base").click()
    failed = next(trial for trial in trials if f"trial-{trial['id']}" == page.input_value("#case"))
    expect(page.locator("#sides article").last.locator(".why p")).to_have_text(failed["course"]["why"])
    expect(page.locator("#sides article").last).to_contain_text(failed["course"]["rounds"][-1]["turn"]["text"])
    page.fill("#find", failed["course"]["rounds"][0]["results"][0]["text"])
    expect(page.locator("#case option")).not_to_have_count(0)
