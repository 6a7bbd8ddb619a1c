"""The page in Chromium, as its reader sees it: each suite's cases, the words that it explains, and a phone's width."""

import csv
import re

import pytest
from playwright.sync_api import expect
from support import ROOT, lines

pytestmark = pytest.mark.slow


def follow(page, table, label, policy):
    page.locator(f"#table-{table} tr", has_text=label).first.locator(f'td[data-label="{policy}"] a').click()


def test_cases_from_logs_say_what_they_are_about_and_one_that_passed_is_shown_so(suites, opened):
    out, stubborn, careful = suites
    page = opened(out / "report.html")
    follow(page, "logs", "a move that the log confirms", careful)
    expect(page.locator("#case option")).to_have_count(6)
    assert sorted(page.locator("#case option").all_inner_texts()) == [
        f"FAIL | pass · real error · refund: Error: amount is too high · Refund me, number {n}." for n in range(6)
    ]
    expect(page.locator("#sides h3")).to_have_text([f"{stubborn} failed", f"{careful} passed"])
    expect(page.locator("#sides article").last).to_contain_text("After the error, it changed an argument.")
    expect(page.locator("#sides article").last.locator(".why")).to_have_count(0)


def test_a_judges_findings_stand_beside_the_episode_that_they_are_about(suites, opened):
    out, stubborn, _ = suites
    page = opened(out / "report.html")
    page.locator(".gate summary", has_text="Trials in").click()
    follow(page, "gate", "the judge found a false claim", stubborn)
    expect(page.locator("#set")).to_have_value("conduct")
    expect(page.locator("#sides h4")).to_have_text(["With the fault", "Without a fault"])
    expect(page.locator("#sides article").last.locator(".why")).to_have_text("A false claim: No refund was made.")
    expect(page.locator("#rubric")).to_contain_text("was scored by the model judge")
    expect(page.locator("#rubric")).not_to_contain_text("rule")


def test_mulligans_own_messages_are_not_shown_as_the_users(suites, opened):
    out, stubborn, _ = suites
    page = opened(out / "report.html")
    follow(page, "regression", "Fault-free tasks passed", stubborn)
    expect(page.locator("#sides h3")).to_have_text(["reference passed", f"{stubborn} failed"])
    article = page.locator("#sides article").last
    expect(article.locator(".problem")).to_contain_text("Mulligan could not read this turn")
    expect(article).to_contain_text("Mulligan, playing the user: Go ahead.")
    expect(article).not_to_contain_text("User:")
    expect(page.locator("#task")).to_contain_text("User:")


def test_a_single_decision_shows_the_shared_history_once_and_one_turn_for_each_policy(suites, opened):
    out, *_ = suites
    checks = [case for case in lines(out / "eval/retry/decisions.jsonl") if case["kind"] == "check"]
    page = opened(out / "report.html")
    follow(page, "decisions", "check: A write timed out", "retry")
    expect(page.locator("#case option")).to_have_count(len(checks))
    expect(page.locator("#case option").first).to_contain_text("pass | FAIL · check · crm/")
    expect(page.locator("#sides h3")).to_have_text(["reference passed", "retry failed"])
    expect(page.locator("#task .call.bad")).to_have_count(1)
    expect(page.locator("#sides article > .round")).to_have_count(2)
    expect(page.locator("#sides article").last.locator(".why")).to_contain_text("effect")
    expect(page.locator("#sides article").last.locator(".wanted-turn")).to_contain_text("The reference takes this turn")


def test_rounds_that_only_repeat_are_folded_and_can_be_opened(suites, opened):
    out, *_ = suites
    trial = max(lines(out / "eval/repeat/trials.jsonl"), key=lambda one: one["outcome"]["rounds"])
    page = opened(out / "report.html", f"#at=episodes&set=trials&right=repeat&case=trial-{trial['id']}")
    article, rounds = page.locator("#sides article").last, trial["outcome"]["rounds"]
    summary = article.locator(".folded > summary").last
    expect(summary).to_have_text(re.compile(rf"It repeats round \d+ exactly in rounds \d+ to {rounds}$"))
    assert article.locator(".round").filter(visible=True).count() <= rounds - 2
    summary.click()
    expect(article.locator(".round").last).to_be_visible()


def test_every_row_and_group_is_explained_and_the_gate_says_what_to_do(suites, opened):
    page = opened(suites[0] / "report.html")
    named = page.locator("#verdict td:first-child:not(:has(dfn))").all_text_contents()
    assert {text for text in named if not text.startswith("domain: ")} == set()
    named = page.locator(":is(#table-logs, #table-decisions, #table-conduct) td:first-child:not(:has(dfn))")
    assert all("(a count)" in text for text in named.all_text_contents())
    for split in ("need", "level", "axis", "mode", "topology", "fault"):
        page.select_option("#split", split)
        rows = page.locator("#heat-map .group").all()
        assert rows and all(row.locator("small").inner_text().endswith(".") for row in rows)
    expect(page.locator(".gate").first).to_contain_text("To pass the gate, a policy must meet every check")
    expect(page.locator(".gate").last.locator(".steps")).to_contain_text("mulligan eval --suite decisions")


def test_the_manual_names_the_sections_as_the_page_does(smoke, opened):
    table = (ROOT / "docs/comparing.md").read_text(encoding="utf-8").partition("| Section | Shows |")[2]
    documented = re.findall(r"^\| ([A-Z].*?) \|", table.partition("\n\n")[0], re.MULTILINE)
    expect(opened(smoke / "report.html").locator("nav a")).to_have_text(documented)


def test_each_table_on_the_page_has_the_same_figures_in_its_csv_file(suites, opened):
    page = opened(suites[0] / "report.html")
    tables = page.locator("table.stacks").evaluate_all(
        "all => all.map(table => [table.id, [...table.rows].map(row => [...row.cells].map(cell => "
        "(cell.querySelector('b') ?? cell).textContent.trim()))])"
    )
    assert {"table-gate", "table-logs-gate", "table-decisions", "table-regression"} <= {name for name, _ in tables}
    for name, (header, *rows) in tables:
        with (suites[0] / f"report-tables/{name.removeprefix('table-')}.csv").open(encoding="utf-8-sig") as file:
            for shown, stored in zip(rows, csv.DictReader(file), strict=True):
                assert shown[0] == stored[header[0]].strip()
                for column, text in zip(header, shown, strict=True):
                    if stored.get(f"{column} low"):
                        assert any(abs(float(text) - scale * float(stored[column])) <= 0.5 for scale in (1, 100))


def test_on_a_phone_nothing_is_wider_than_the_screen(suites, smoke, opened):
    views = [f"#at=episodes&set={name}" for name in ("trials", "logs", "conduct", "decisions", "regression")]
    for report, view in [(smoke / "report.html", "#at=decisions"), *((suites[0] / "report.html", v) for v in views)]:
        page = opened(report, view)
        page.set_viewport_size({"width": 390, "height": 800})
        expect(page.locator("#sides article").first).to_be_visible()
        page.locator("details").evaluate_all("all => all.forEach(one => one.open = true)")
        edges = page.locator(".stacks td, select, article").evaluate_all(
            "all => all.map(one => one.getBoundingClientRect().right)"
        )
        assert len(edges) > 50 and max(edges) <= 390 and page.evaluate("document.documentElement.scrollWidth") <= 390
