"""For the tests of run folders that a release wrote, which work in a copy of them."""

from pathlib import Path

import pytest
from support import snapshot

from mulligan import Run


def stored_run(name, *overrides):
    return Run(f"{name}/recipe.yaml", name, overrides)


def assert_holds(now, then, where=""):
    """Everything that the release wrote is still there. Keys may have been added."""
    if isinstance(then, dict):
        assert then.keys() <= now.keys(), where
        for key, value in then.items():
            if key != "label":  # words for people, beside the measure's name
                assert_holds(now[key], value, f"{where}/{key}")
    elif isinstance(then, list):
        if where.endswith("/gate/checks"):  # the gates have gained checks, which come after the others
            now = now[: len(then)]
        assert len(now) == len(then), where
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, f"{where}/{index}")
    else:
        assert now == (pytest.approx(then, rel=1e-9, abs=1e-12) if isinstance(then, float) else then), where


def outputs(name):
    """A stage that is done again replaces its files, so their times tell even where their bytes would not."""
    return {file: state for file, state in snapshot(Path(name)).items() if not file.startswith(("report", "cache/"))}
