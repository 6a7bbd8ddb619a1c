import json
from collections import Counter

import pytest
import yaml
from support import CALLS_ONLY, FP32, cli, counts, lines, snapshot, steps

from mulligan import Run
from mulligan.core.folder import RunFolder
from mulligan.core.recipe_file import load_recipe
from mulligan.pipeline.rounds import round_recipe

ONE = [
    FP32,
    "generate={voice: none, episodes: 6, stop_episodes: 0, clean_episodes: 1, student_samples: 1}",
    "build.max_pairs=2",
]
ONE += [
    "agent={max_rounds: 8, max_malformed: 1, max_tokens: 8}",
    "eval={regression_tasks: 0, trials: 4, waste_trials: 0, stop_trials: 0}",
]
ONE += ["train.sft.batch_size=1", "train.sft.learning_rate=0.02"]
TWO = [*ONE, "train.rounds=2", "train.round_trials=6"]


@pytest.fixture(scope="module")
def two_rounds(tmp_path_factory):
    """The folder, its results, and its adapters as they were after one round."""
    folder = tmp_path_factory.mktemp("rounds") / "run"
    first = Run("smoke", folder, ONE)
    for stage in (first.generate, first.score, first.build, first.train):
        stage()
    adapters = snapshot(folder / "adapters")
    return folder, Run("smoke", folder, TWO).all(), adapters


def test_a_second_round_goes_on_from_the_first_with_episodes_that_its_model_played(two_rounds):
    folder, results, adapters = two_rounds
    second = folder / "rounds/2"
    assert list(results) == ["base", "clean", "sft", "dpo", "clean@2", "dpo@2"]
    assert snapshot(folder / "adapters") == adapters
    assert counts(second, "probe")["trials"] == 6
    assert not {e["id"] for e in lines(folder / "episodes.jsonl")} & {e["id"] for e in lines(second / "episodes.jsonl")}
    assert "student" in {candidate["source"] for candidate in lines(second / "candidates.jsonl")}
    for arm in ("sft", "clean"):
        assert steps(second, arm)[0]["loss"] < steps(folder, arm)[0]["loss"] - 0.1
    setups = [[trial["setup"] for trial in lines(run / "eval/dpo/trials.jsonl")] for run in (folder, second)]
    assert setups[0] == setups[1]


def test_the_same_command_redoes_no_round_and_exports_the_last(two_rounds):
    folder, *_ = two_rounds
    before = snapshot(folder)
    assert "dpo@2" in cli("run", "smoke", "--out", folder, *TWO).stdout
    report = (folder / "report-tables/report.md").read_text()
    assert report.startswith("# dpo@2 fails the gate against clean@2") and "| dpo@2 | all |" in report
    assert snapshot(folder) == before
    Run("smoke", folder, TWO).export("adapter", to=folder.with_name("export"))
    exported = (folder.with_name("export") / "adapter_model.safetensors").read_bytes()
    assert exported == (folder / "rounds/2/adapters/dpo/adapter_model.safetensors").read_bytes()


def test_the_second_rounds_student_is_the_first_rounds_tuned_model(two_rounds, tmp_path):
    def samples(name, *more):
        one = [
            "generate={voice: none, episodes: 1, stop_episodes: 0, clean_episodes: 0, student_samples: 2}",
            "world.composed=0",
        ]
        Run("smoke", tmp_path / name, [FP32, *one, *more]).generate()
        return [c["turn"] for c in lines(tmp_path / name / "candidates.jsonl") if c["source"] == "student"]

    assert yaml.safe_load((two_rounds[0] / "rounds/2/recipe.yaml").read_text())["previous"] == str(two_rounds[0])
    assert samples("bare") == samples("again") != samples("tuned", f"previous={two_rounds[0]}")


def test_faults_that_still_fail_get_more_of_the_next_rounds_episodes(tmp_path):
    failures = {"Timeout_Error": (10, 10), "Type_Error": (10, 0), "Null_Error": (9, 3)}
    (tmp_path / "rounds/2").mkdir(parents=True)
    recorded = {name: {"trials": trials, "failed": failed} for name, (trials, failed) in failures.items()}
    (tmp_path / "rounds/2/failures.json").write_text(json.dumps(recorded))
    world = [f"world.faults=[{', '.join(failures)}]", "world.levels=[1]", "world.composed=0"]
    weights = round_recipe(load_recipe("smoke", [*TWO, *world]), RunFolder(tmp_path), 2).generate.weights
    wanted = {"episodes": 28, "stop_episodes": 0, "clean_episodes": 0, "degradations": 0, "weights": weights}
    Run("smoke", tmp_path / "next", [*world, f"generate={json.dumps(wanted)}", *CALLS_ONLY]).generate()
    drawn = Counter(episode["setup"]["faults"][0]["type"] for episode in lines(tmp_path / "next/episodes.jsonl"))
    assert drawn == {"Timeout_Error": 16, "Null_Error": 8, "Type_Error": 4}


def test_a_previous_run_without_adapters_is_refused_before_any_work(tmp_path):
    result = cli("run", "smoke", "--out", tmp_path / "run", f"previous={tmp_path / 'nothing'}")
    assert result.exit_code == 1 and "there is no adapter in" in result.stderr
