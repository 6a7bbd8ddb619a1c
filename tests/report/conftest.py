import json
import os
import shutil

import pytest
from logged import LOOK, REFUND, REFUSED, calls, imported, log
from playwright.sync_api import sync_playwright
from support import CALLS_ONLY, scripted_server, verdict_for

from mulligan import Run, write_report


@pytest.fixture(scope="module")
def browser():
    found = os.environ.get("MULLIGAN_TEST_BROWSER") or shutil.which("chromium")
    assert found, "these tests need Chromium: put it on PATH, or set MULLIGAN_TEST_BROWSER"
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=found, args=["--host-resolver-rules=MAP * ~NOTFOUND"])


@pytest.fixture
def opened(browser):
    """Opens a report, and afterwards checks that it raised no error and asked for nothing."""
    problems = []
    with browser.new_page() as page:
        page.set_default_timeout(10_000)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda request: "report.html" in request.url or problems.append(request.url))

        def visit(report, view=""):
            page.goto("about:blank")
            page.goto(report.as_uri() + view)
            return page

        yield visit
    assert not problems


@pytest.fixture(scope="session")
def scripted(made_once):
    def make(out):
        Run("smoke", out, ["world.levels=[1]", "eval.trials=80"]).evaluate(["reference", "retry"])
        return out, write_report(out, baseline="retry", candidate="reference")

    return made_once("scripted", make)


def stand_in(body):
    """One server plays a careful agent, a stubborn one whose calls are sometimes unreadable, and a judge."""
    said = json.dumps(body["messages"])
    if body["model"] == "judge":
        if "false_claims" not in said:
            return {"content": verdict_for(body)}
        return {
            "content": json.dumps({"false_claims": ["No refund was made."] * ("All done" in said), "broken_rules": []})
        }
    if body["model"] == "careful":
        return {"content": "Done."} if "R1" in said else calls(REFUND if "O7" in said else LOOK)
    if "Refund me" in said:
        return calls(REFUSED)
    return (
        {"content": "All done."}
        if "Nothing was run" in said
        else {"content": "<tool_call>{oops", "finish_reason": "length"}
    )


@pytest.fixture(scope="session")
def suites(made_once):
    """A run with logs, data, trials and every suite that has cases but BFCL. Returns its folder and its two models."""

    def make(out):
        logs = [log(LOOK, REFUSED, REFUND, "Done.", request=f"Refund me, number {n}.", who=n) for n in range(6)]
        imported(out, *logs, group_by="who")
        with scripted_server(stand_in) as (url, _):
            options = [
                "model=unused",
                "logs={validation: 1, test: 0}",
                "world={domains: [payments], levels: [1], composed: 0}",
                "eval={trials: 6, waste_trials: 0, stop_trials: 0, decision_episodes: 12, regression_tasks: 4}",
                "eval.regression_domains=[cloud]",
                f"score.judge=judge@{url}",
                *CALLS_ONLY,
            ]
            run, models = Run("smoke", out / "run", options), [f"stubborn@{url}", f"careful@{url}"]
            names = list(run.evaluate([*models, "repeat"]))
            for suite in ("logs", "conduct", "rubric"):
                run.evaluate_suite(suite, models)
            with_checks = Run("smoke", out / "run", [*options, "world.domains=[crm]"])
            with_checks.evaluate_suite("decisions", ["reference", "retry", models[0]])
            run.evaluate_suite("regression", ["reference", models[0]])
        write_report(out / "run", baseline=names[0], candidate=names[1])
        return out / "run", *names[:2]

    return made_once("suites", make)
