"""Nothing of a held-out log reaches training, and nothing that was trained on is held out."""

import json
import shutil

import pytest
from logged import LOOK, NO_WORLD, REFUND, REFUSED, imported, log
from support import CALLS_ONLY, lines

from mulligan import MulliganError, Run


def groups(tmp_path, *records):
    return [episode["origin"]["group"] for episode in imported(tmp_path, *records)[1]]


def test_logs_that_differ_by_a_time_or_share_a_conversation_are_one_group(tmp_path):
    found = groups(
        tmp_path,
        log(LOOK, request="[10:00] Refund order 1"),
        log(LOOK, request="2025-03-01T10:01:07Z refund  order 1!", session_id="a"),
        log(LOOK, request="And the other one?", metadata={"session_id": "a"}),
        log(LOOK, request="[10:00] Refund order 2"),
        log("Hello.", {"user": "Order 3."}, LOOK, request="Hi"),
        log("Hello.", {"user": "Order 4."}, LOOK, request="Hi"),
    )
    assert [found.index(group) for group in found] == [0, 0, 0, 3, 4, 5]


def customers_log(n, prompt):
    record = log(
        (*REFUSED[:2], json.dumps({"error": "The amount is too high.", "who": f"w{n}w"})),
        REFUND,
        (*REFUSED[:2], json.dumps({"error": "It is too high again.", "who": f"w{n}w"})),
        request=f"No. {n}",
        who=n,
    )
    record["messages"][0]["content"] = prompt
    return record


def held_out(episodes):
    return [int(episode["messages"][1]["content"][4:]) for episode in episodes if episode["origin"]["draw"] < 0.3]


def test_a_prompt_or_a_wording_of_a_held_out_customer_is_in_no_row(tmp_path, tiny):
    _, episodes = imported(tmp_path / "first", *(customers_log(n, "") for n in range(20)), group_by="who")
    secret = held_out(episodes)[0]
    records = [customers_log(n, f"The caller is w{n}w.") for n in (*range(20), *[secret] * 5)]
    imported(
        tmp_path,
        *(
            record | {"messages": [*record["messages"], {"role": "user", "content": f"{n}"}]}
            for n, record in enumerate(records)
        ),
        group_by="who",
    )
    world = ["generate={episodes: 6, stop_episodes: 0, clean_episodes: 1}", *CALLS_ONLY]
    run = Run("logs", tmp_path / "run", [f"model={tiny}", *world, "logs.borrow=[system_prompt, wording]"])
    for stage in (run.generate, run.score, run.build):
        stage()
    rows = lines(run.path / "data/sft.jsonl")
    assert f"w{secret}w" not in json.dumps(rows) + (run.path / "recipe.yaml").read_text()
    played = [row for row in rows if row["trace"]["executed"]]
    assert played and not any("The caller" in row["prompt"][0]["content"] for row in played)


def test_importing_again_moves_no_trained_log_into_the_test(tmp_path):
    records = [log(REFUSED, REFUND, request=f"No. {n}", who=f"c{n // 2}") for n in range(60)]
    before = held_out(imported(tmp_path, *records)[1])
    Run("logs", tmp_path / "run", [NO_WORLD]).generate()
    after, afresh = (held_out(imported(folder, *records, group_by="who")[1]) for folder in (tmp_path, tmp_path / "new"))
    assert {*after} <= {*before} and not {*afresh} <= {*before}


def test_an_adapter_is_not_tested_on_another_import_that_holds_out_its_logs(tmp_path, smoke):
    records = [log(REFUSED, REFUND, request=f"No. {n}, n{n}@b.org", who=n) for n in range(30)]
    imported(tmp_path, *records)
    imported(tmp_path / "other", *reversed(records), group_by="who")
    Run("logs", tmp_path / "run", [NO_WORLD]).generate()
    shutil.copytree(smoke / "adapters/dpo", tmp_path / "run/adapters/dpo")
    with pytest.raises(MulliganError, match=r"dpo was trained on \d+ of the logs that"):
        Run("logs", tmp_path / "run", [f"logs.folder={tmp_path / 'other/run'}"]).dry_run(
            "eval", policies=["dpo"], suite="logs"
        )
