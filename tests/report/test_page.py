"""The report in headless Chromium, which is taken from PATH or from MULLIGAN_TEST_BROWSER."""

import json
import shutil

import pytest
from playwright.sync_api import expect
from support import lines, scripted_server

from mulligan import Run, write_report

pytestmark = pytest.mark.slow

MARKUP = "</script><img src=x onerror=\"document.title='run'\"><b>bold</b> <!-- {{ 7 * 7 }} &amp; 中文"


def test_the_verdict_comes_first_and_the_heat_map_holds_the_stored_figures(scripted, opened):
    out, report = scripted
    page, stored = opened(report), json.loads((out / "eval/retry/metrics.json").read_text())
    expect(page.locator("h1")).to_have_text("reference passes the gate")
    expect(page.locator("#table-gate")).to_be_in_viewport()
    value, low, high = (100 * stored["pass_at_1"][key] for key in ("value", "low", "high"))
    expect(page.locator("#table-headline tbody tr").first).to_contain_text(f"{value:.0f} [{low:.0f}, {high:.0f}]")
    expect(page.locator("#heat-map tbody tr")).to_have_count(len(stored["by_fault"]))
    page.select_option("#measure", label="Episodes with a duplicate write")
    page.select_option("#split", "axis")
    expected = ["0", f"{100 * stored['by_axis']['after the write']['der']['value']:.0f}"]
    cells = page.locator("#heat-map tr", has_text="after the write").locator(".heat")
    expect(cells.locator("b")).to_have_text(expected)
    assert len({cell.evaluate("cell => getComputedStyle(cell).backgroundColor") for cell in cells.all()}) == 2


def test_two_policies_stand_side_by_side_with_their_rounds_fault_and_effects(scripted, opened):
    out, report = scripted
    page = opened(report)
    trials = lines(out / "eval/retry/trials.jsonl")
    doubled = next(one for one in trials if one["outcome"]["duplicates"] and len(one["messages"][2]["tool_calls"]) == 2)
    page.locator("#heat-map tr", has_text=doubled["setup"]["faults"][0]["type"]).locator("a").first.click()
    page.select_option("#outcome", "01")
    page.fill("#find", doubled["id"])
    expect(page.locator("#count")).to_have_text("1 to 1 of 1")
    expect(page.locator("#task")).to_contain_text(doubled["messages"][1]["content"])
    left, right = page.locator("#sides article").all()
    expect(page.locator("#sides h3")).to_have_text(["retry failed", "reference passed"])
    assert left.bounding_box()["y"] == right.bounding_box()["y"]
    expect(left.locator(".round")).to_have_count(doubled["outcome"]["rounds"])
    expect(left.locator(".round").first).to_contain_text("2 in parallel")
    expect(page.locator("#sides .fault")).to_have_count(2)
    expect(left.locator(".why")).to_contain_text("took effect again")
    assert (left.locator(".duplicate").count(), right.locator(".duplicate").count()) == (1, 0)
    page.select_option("#outcome", "")
    page.select_option("#episode", label="Without a fault")
    expect(page.locator("#sides h3")).to_have_text(["retry passed", "reference passed"])
    page.select_option("#outcome", "00")
    expect(page.locator("#count")).to_have_text("No trial matches these filters.")
    expect(page.locator("#sides article")).to_have_count(0)


def test_a_whole_run_shows_its_rubric_profile_curves_and_funnel(smoke, opened):
    page, counts = opened(smoke / "report.html"), json.loads((smoke / "manifest.json").read_text())["stages"]
    expect(page.locator("h1")).to_have_text("dpo fails the gate against clean")
    expect(page.locator("#profile th")).to_have_text(["Item", "base", "clean", "sft", "dpo"])
    expect(page.locator("#profile tbody tr")).to_have_count(15)
    expect(page.locator("#rubric")).to_contain_text("rule-scored")
    expect(page.locator("#rubric")).to_contain_text("was scored by fixed rules")
    expect(page.locator("#rubric")).to_contain_text("D is the mean of the items on diagnostic reasoning")
    expect(page.locator("figcaption")).to_have_text(["clean: loss", "sft: loss", "dpo: loss", "dpo: reward margin"])
    assert page.locator("polyline").nth(1).evaluate("line => line.points.length") > counts["sft"]["counts"]["steps"]
    expect(page.locator(".funnel tr", has_text="SFT rows")).to_contain_text(str(counts["build"]["counts"]["sft_rows"]))


def test_markup_from_a_model_or_in_a_name_stays_text(tmp_path, opened):
    def reply(body):
        call = {"id": "1", "type": "function", "function": {"name": MARKUP, "arguments": json.dumps({MARKUP: MARKUP})}}
        calls = [] if body["messages"][-1]["role"] == "tool" else [call]
        return {"content": MARKUP, "reasoning_content": MARKUP, "tool_calls": calls}

    with scripted_server(reply) as (url, _):
        options = ["world.faults=[Null_Error]", "eval={trials: 2, stop_trials: 0}"]
        name, _ = Run("smoke", tmp_path, options).evaluate([f"m@{url}", "idle"])
    odd = "<img src=x onerror=alert(1)><!--<script>"
    (tmp_path / "eval" / name).rename(tmp_path / "eval" / odd)
    page = opened(write_report(tmp_path, candidate=odd))
    said = page.locator("#sides article").last.locator(".said")
    expect(said).to_have_text([MARKUP, MARKUP, "Mulligan, playing the user: Go ahead.", MARKUP, MARKUP])
    expect(page.locator("#sides .call b")).to_have_text([MARKUP] * 2)
    page.fill("#find", "onerror 中文")
    expect(page.locator("#count")).to_have_text("1 to 2 of 2")
    expect(page.locator("h1")).to_have_text(f"{odd} fails the gate against idle")
    assert page.locator("img").count() == 0 and page.locator("script").count() == 2 and page.title().startswith(odd)


def test_ten_thousand_trials_are_paged_and_the_last_is_reached(scripted, tmp_path, opened):
    shutil.copy(scripted[0] / "manifest.json", tmp_path)
    for name in ("reference", "retry"):
        trials = lines(scripted[0] / "eval" / name / "trials.jsonl")
        (tmp_path / "eval" / name).mkdir(parents=True)
        with (tmp_path / "eval" / name / "trials.jsonl").open("w") as file:
            file.writelines(json.dumps(trials[n % len(trials)] | {"id": f"{n:05}"}) + "\n" for n in range(10_000))
    page = opened(write_report(tmp_path))
    expect(page.locator("#count")).to_have_text("1 to 100 of 10,000")
    assert page.locator("*").count() < 5_000
    page.click("#later")
    expect(page.locator("#count")).to_have_text("101 to 200 of 10,000")
    page.fill("#find", "trial-09999")
    expect(page.locator("#count")).to_have_text("1 to 1 of 1", timeout=60_000)
    expect(page.locator("#task")).to_contain_text(trials[9_999 % len(trials)]["messages"][1]["content"])
