import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from mulligan import Run, write_report


@pytest.fixture(scope="module")
def browser():
    found = os.environ.get("MULLIGAN_TEST_BROWSER") or shutil.which("chromium")
    assert found, "these tests need Chromium: put it on PATH, or set MULLIGAN_TEST_BROWSER"
    return found


@pytest.fixture
def opened(browser):
    """Opens a report, and afterwards checks that it raised no error and asked for nothing."""
    problems = []
    with sync_playwright() as driver:
        page = driver.chromium.launch(
            executable_path=browser, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        ).new_page()
        page.on("pageerror", problems.append)
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda request: "report.html" in request.url or problems.append(request.url))

        def visit(report, view=""):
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
