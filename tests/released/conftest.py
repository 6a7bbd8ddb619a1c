import re
import shutil
from pathlib import Path

import pytest
from support import scripted_server, steady_reply


@pytest.fixture
def server():
    with scripted_server(steady_reply) as started:
        yield started


@pytest.fixture
def asked(server):
    """The requests that the runs' judge and teacher get."""
    return server[1]


@pytest.fixture
def released(server, tmp_path, monkeypatch):
    """A copy of what 0.1.0 wrote, as the working directory. Its served models have a revision, so may move."""
    copy = shutil.copytree(Path(__file__).with_name("0.1.0"), tmp_path / "released")
    for recipe in (copy / "run/recipe.yaml", copy / "pararecover/recipe.yaml"):
        recipe.write_text(re.sub(r"http://127\.0\.0\.1:\d+/v1", server[0], recipe.read_text(encoding="utf-8")), "utf-8")
    monkeypatch.chdir(copy)
    return copy
