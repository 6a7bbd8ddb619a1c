"""The study's data with a teacher and a judge can be rebuilt from its stored replies."""

from pathlib import Path

import pytest
from support import lines

from mulligan import Run

DATA = Path(__file__).parents[2] / "docs" / "study" / "data"


@pytest.mark.slow
def test_the_stored_replies_answer_every_request_and_give_every_situation_and_item(tmp_path):
    pytest.importorskip("bfcl_eval")
    run = Run(DATA / "recipe.yaml", tmp_path)
    run.read_batch([DATA / "teacher.jsonl.gz"], "generate")
    assert run.generate()["decisions"] >= 400
    run.read_batch([DATA / "judge.jsonl.gz"])
    assert not run.score()["unscored"]
    counts = run.build()
    after_trouble = counts["sft_rows"] - counts["situations"]["proceed"]
    assert len(counts["situations"]) == 8 and min(counts["situations"].values()) >= after_trouble / 12
    judged = (one["scores"] for one in lines(tmp_path / "scores.jsonl") if one["judge"].startswith("llm:"))
    assert len({item for scores in judged for item, score in scores.items() if score is not None}) == 15
