import csv
import json
import shutil
from xml.etree import ElementTree

import pytest
from support import FP32, cli, counts, lines, scripted_server, snapshot, verdict_for

from mulligan import MulliganError, compare, run_study, stats

pytestmark = pytest.mark.slow

SMALL = [FP32, "world={domains: [crm, git], levels: [1], composed: 0, faults: [Lost_Reply, Type_Error]}"]
SMALL += [
    "generate={voice: none, student_samples: 0, episodes: 4, stop_episodes: 0, clean_episodes: 3}",
    "build.max_pairs=4",
]
SMALL += ["agent={max_rounds: 8, max_malformed: 1, max_tokens: 4}", "eval={split: test, trials: 6, stop_trials: 2}"]
SMALL += ["study={arms: {clean: 2, sft: 1, dpo: 2, veto-only: 1, rubric-only: 1}, baseline_trials: 4}"]
SMALL += ["study.baselines=[clean+B0, reference]", "study.pool=[generate.episodes=3]"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("study")
    return out, run_study("smoke", out, SMALL)


@pytest.fixture
def study(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "study")


def test_every_arm_and_seed_gets_its_counts_and_they_are_those_of_its_trials(finished):
    out, found = finished
    header = "arm,seed,workflow,pairs,control_ok,fault_ok,both_ok,duplicates,duplicable"
    assert (out / "study.csv").read_text().startswith(header + "\n")
    with (out / "study.csv").open() as file:
        rows = list(csv.DictReader(file))
    trials = dict.fromkeys([("clean", "0"), ("clean", "1"), ("sft", "0"), ("dpo", "0"), ("dpo", "1")], 6 + 2)
    trials |= {("veto-only", "0"): 4, ("rubric-only", "0"): 4, ("clean+B0", "0"): 4, ("reference", "0"): 4}
    assert {key: sum(int(r["pairs"]) for r in rows if (r["arm"], r["seed"]) == key) for key in trials} == trials
    assert stats(f"{out}/study.csv:reference")["pass_at_1"] == stats(f"{out}/seed-0:reference")["pass_at_1"]
    der = stats(f"{out}/seed-0:reference")["der"]
    counted = [sum(int(r[name]) for r in rows if r["arm"] == "reference") for name in ("duplicates", "duplicable")]
    assert counted == [0, der["n"]] and der["n"]
    assert found["arms"]["reference"]["all"]["pass_at_1"]["value"] == 1
    assert compare(f"{out}/study.csv:clean", f"{out}/study.csv:dpo")["workflows"] == found["workflows"]
    assert found["contrasts"]["reference"]["pass_at_1"]["n"] == 4
    assert found["to_do"] == []
    assert "Unseen tools" in "".join(ElementTree.parse(out / "study.svg").getroot().itertext())


def test_seeds_differ_in_their_data_and_meet_the_same_trials(finished):
    first, second = (finished[0] / f"seed-{seed}" for seed in (0, 1))
    assert {e["id"] for e in lines(first / "episodes.jsonl")}.isdisjoint(
        e["id"] for e in lines(second / "episodes.jsonl")
    )
    pieces = [json.loads((finished[0] / f"pieces/dpo-{seed}.json").read_text()) for seed in (0, 1)]
    assert pieces[0]["trials"].keys() == pieces[1]["trials"].keys()
    assert all(row["unseen_domain"] == row["workflow"].startswith("git/") for row in pieces[0]["trials"].values())
    for folder in (first, second):
        tokens = {arm: counts(folder, arm)["tokens"] for arm in ("clean", "sft", "dpo")}
        assert tokens["clean"] >= tokens["sft"] + tokens["dpo"]


def test_the_arms_on_pairs_share_one_pool_and_go_on_from_sft(finished):
    folders = [finished[0] / f"seed-0-{arm}" for arm in ("veto-only", "rubric-only")]
    for name in ("candidates.jsonl", "scores.jsonl"):
        assert snapshot(folders[0])[name][0] == snapshot(folders[1])[name][0]
    assert counts(folders[0], "generate")["episodes"] == 3 + 3 and not (folders[0] / "adapters/sft").exists()
    assert ["execution sees no difference" in counts(one, "build")["left_out_of_dpo"] for one in folders] == [
        True,
        False,
    ]
    paths = json.loads((folders[0] / "manifest.json").read_text())["stages"]["dpo"]["paths"]
    assert paths["the previous round's adapter"] == "../seed-0/adapters/sft"


def test_running_again_redoes_nothing(study):
    before = snapshot(study)
    result = cli("study", "smoke", "--out", study, *SMALL)
    assert snapshot(study) == before
    assert "dpo \u2212 arm" in result.stdout and "Pass@1 up by 30 points on clean: missed" in result.stdout


def test_pieces_made_elsewhere_give_the_same_files_without_their_run_folders(finished, tmp_path):
    shutil.copytree(finished[0] / "pieces", tmp_path / "pieces")
    assert run_study("smoke", tmp_path, SMALL) == finished[1]
    assert not list(tmp_path.glob("seed-*"))
    assert (tmp_path / "study.md").read_text() == (finished[0] / "study.md").read_text()


def test_a_change_voids_only_the_pieces_that_depend_on_it(study):
    found = run_study("smoke", study, [*SMALL, "train.dpo.beta=0.3"], arms=["dpo"], seeds=[1])
    assert found["to_do"] == ["dpo of seed 0", "veto-only of seed 0", "rubric-only of seed 0"]
    assert list(found["arms"]["dpo"]["seeds"]) == ["1"] and "sft" not in found["contrasts"]
    assert "Still to do: dpo of seed 0" in (study / "study.md").read_text()
    assert (study / "pieces/dpo-0.json").exists()


def test_an_arm_with_named_seeds_goes_on_from_their_sft_and_is_paired_with_their_dpo(study):
    found = run_study("smoke", study, [*SMALL, "study.arms={sft: [1], dpo: 2, veto-only: [1], rubric-only: [0]}"])
    assert found["to_do"] == []
    assert {arm: found["contrasts"][arm]["seeds"] for arm in ("sft", "veto-only", "rubric-only")} == {
        "sft": [1],
        "veto-only": [1],
        "rubric-only": [0],
    }
    paths = json.loads((study / "seed-1-veto-only/manifest.json").read_text())["stages"]["dpo"]["paths"]
    assert paths["the previous round's adapter"] == "../seed-1/adapters/sft"


def test_edited_rows_void_the_pieces_that_were_trained_on_them(study):
    rows = study / "seed-1/data/dpo.jsonl"
    rows.write_text("".join(rows.read_text().splitlines(keepends=True)[1:]))
    assert run_study("smoke", study, SMALL, seeds=[0])["to_do"] == ["clean of seed 1", "dpo of seed 1"]


def test_the_pool_is_judged_once_and_all_folders_share_the_cap(tmp_path, tiny):
    with scripted_server(lambda body: {"content": verdict_for(body)}) as (url, seen):
        judge = f"score.judge={{name: judge, url: '{url}', price: {{input: 1, output: 1}}}}"
        small = [*SMALL, f"model={tiny}", judge, "build.min_score=0.1", "study.baselines=[]"]
        run_study("smoke", tmp_path, small, arms=["rubric-only"])
        asked, cost = len(seen), sum(counts(folder, "score")["cost"] for folder in tmp_path.glob("seed-*"))
        run_study("smoke", tmp_path, small, arms=["veto-only", "dpo"], seeds=[0])
        assert len(seen) == asked
        with pytest.raises(MulliganError, match="max_cost"):
            run_study("smoke", tmp_path, [*small, f"runtime.max_cost={1.1 * cost}"], arms=["dpo"], seeds=[1])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--arm dop", "no 'dop'; it has reference, clean, sft, dpo"),
        ("--seed 7", "no 7; it has 0, 1"),
        ("--arm sft --seed 1", "gives sft no such seed"),
        ("study.arms={vetoonly:_1}", "'veto-only'"),
        ("study.arms={sft:_[]}", "study.arms.sft: give a number of seeds"),
        ("study.baselines=[sft]", "sft is in the study already"),
        ("study.baselines=[./absent]", "cannot load the model"),
        ("train.rounds=2", "leave out train.rounds"),
        ("build.use_veto=false", "rubric-only"),
    ],
)
def test_a_users_mistake_gives_one_line_and_harms_nothing(study, arguments, cause):
    before = snapshot(study)
    result = cli("study", "smoke", "--out", study, *SMALL, *(w.replace(":_", ": ") for w in arguments.split()))
    assert result.exit_code == 1 and result.stderr.count("\n") == 1 and cause in result.stderr
    assert snapshot(study) == before


def test_a_newer_piece_and_a_folder_of_the_users_own_are_refused(study, tmp_path):
    (study / "pieces/sft-0.json").write_text('{"format_version": 4}')
    assert "sft-0.json has format version 4" in cli("study", "smoke", "--out", study, *SMALL).stderr
    (study / "pieces/sft-0.json").write_text('{"format_version": "1"}')
    assert "sft-0.json has format version '1'" in cli("study", "smoke", "--out", study, *SMALL).stderr
    (tmp_path / "study.md").write_text("My notes")
    assert "would replace its study.md" in cli("study", "smoke", "--out", tmp_path, *SMALL).stderr


def test_train_takes_one_arm(smoke_copy):
    for arm in ("dpo", "clean"):
        shutil.rmtree(smoke_copy / "adapters" / arm)
    assert cli("train", "smoke", "--out", smoke_copy, FP32, "--arm", "dpo").exit_code == 0
    assert sorted(path.name for path in (smoke_copy / "adapters").iterdir()) == ["dpo", "sft"]
    refused = cli("train", "smoke", "--out", smoke_copy, "train.control=false", "--arm", "clean")
    assert "set train.control=true" in refused.stderr
