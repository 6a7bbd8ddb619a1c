import json
import subprocess
import sys

import pytest
from support import FP32, ROOT, cli, free_port, lines, snapshot

from mulligan import Run
from mulligan.core.folder import RunFolder
from mulligan.core.recipe_file import load_recipe


def test_smoke_leaves_every_file_of_the_interface(smoke):
    arms = ["clean", "sft", "dpo"]
    expected = {"recipe.yaml", "manifest.json", "episodes.jsonl", "candidates.jsonl", "scores.jsonl", "report.html"}
    expected |= {"data/sft.jsonl", "data/dpo.jsonl", "data/README.md"}
    expected |= {f"adapters/{arm}/adapter_model.safetensors" for arm in arms}
    expected |= {f"eval/{name}/{file}" for name in ["base", *arms] for file in ("trials.jsonl", "metrics.json")}
    assert expected <= snapshot(smoke).keys()
    metrics = json.loads((smoke / "eval/dpo/metrics.json").read_text())
    for key in ("pass_at_1", "control", "e5", "far", "crsr", "der", "mer", "call_efficiency"):
        assert metrics[key].keys() == {"value", "low", "high", "n"}
    trained = {episode["setup"]["workflow"] for episode in lines(smoke / "episodes.jsonl")}
    assert trained.isdisjoint(metrics["by_workflow"])


@pytest.mark.parametrize("saved", [False, True], ids=["same command", "the folder's own recipe"])
def test_running_again_redoes_nothing_and_prints_the_table(smoke_copy, saved):
    before = snapshot(smoke_copy)
    result = cli("run", *([smoke_copy / "recipe.yaml"] if saved else ["smoke", FP32]), "--out", smoke_copy)
    assert result.exit_code == 0
    assert snapshot(smoke_copy) == before
    assert "Pass@1" in result.stdout and "clean" in result.stdout


def test_a_change_redoes_what_depends_on_it_and_nothing_else(smoke_copy):
    before = snapshot(smoke_copy)
    result = cli("run", "smoke", "--out", smoke_copy, FP32, "train.dpo.beta=0.3")
    assert result.stderr.startswith("Estimated time")
    after = snapshot(smoke_copy)
    changed = {name.rpartition("/")[0] or name for name in before if after[name] != before[name]}
    assert {name.partition("/")[0] for name in after.keys() - before.keys()} == {"replaced"}
    report = {"report.html", "report-tables"}  # they change only where a figure has
    assert changed - report == {"adapters/dpo", "eval/dpo", "cache", "manifest.json", "recipe.yaml"}


def test_evaluating_under_other_settings_leaves_the_saved_recipe_true_to_the_data(smoke_copy):
    Run("smoke", smoke_copy, ["world.levels=[2]", "eval.trials=2"]).evaluate(["idle"])
    saved = load_recipe(smoke_copy / "recipe.yaml")
    assert (saved.world.levels, saved.runtime.dtype, saved.eval.trials) == ((1, 2), "float32", 2)


@pytest.mark.slow
def test_the_plan_protocol_goes_through_every_stage(tmp_path):
    few = [
        "generate.episodes=3",
        "generate.clean_episodes=1",
        "eval={regression_tasks: 0, trials: 2, waste_trials: 0, stop_trials: 0}",
    ]
    few += ["build.max_pairs=2", "eval.baselines=[base+prompt, base+B0]", "agent.max_tokens=8"]
    run = Run("smoke", tmp_path, ["agent.protocol=plan", "train.control=false", FP32, *few])
    assert list(run.all()) == ["base", "base+prompt", "base+B0", "sft", "dpo"]
    assert all(json.loads(row["completion"][0]["content"])["tasks"] for row in lines(tmp_path / "data/sft.jsonl"))


def test_the_students_own_rollouts_give_decisions_for_the_teacher(tmp_path, tiny):
    few = ["generate.episodes=2", "generate.stop_episodes=0", "generate.clean_episodes=1"]
    run = Run("smoke", tmp_path, [f"model={tiny}", "generate.rollout=base", *few])
    run.generate()
    run.score()
    run.build()
    candidates = lines(tmp_path / "candidates.jsonl")
    students = {(one["episode"], one["round"] + 1) for one in candidates if one["source"] == "student"}
    targets = {row["trace"]["completion"] for row in lines(tmp_path / "data/sft.jsonl")}
    taught = [one for one in candidates if one["id"] in targets]
    assert any(one["recovery"] and (one["episode"], one["round"]) in students for one in taught)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run smoke generate.epsiodes=3", "nearest known one is 'episodes'"),
        ("run smoke episodes", "key=value"),
        ("run absent.yaml", "no recipe 'absent.yaml'"),
        ("import absent.jsonl", "cannot read absent.jsonl"),
        ("run smoke model=./absent/model", "cannot load the model './absent/model'"),
        ("eval smoke --policy ./absent/model", "cannot load the model './absent/model'"),
        ("eval smoke --policy sft model=another/model", "was trained on tiny-random"),
        ("run smoke world.domains=[paymnts]", "nearest is 'payments'"),
        ("run smoke world.distractors=0 world.faults=[Tool_select_Error]", "Tool_select_Error"),
        ("run smoke world.domains=[absent.py]", "no domain file absent.py"),
        ("run smoke world.modes=[P1] world.faults=[Wrong_Unit]", "Wrong_Unit, which is in none of world.modes"),
        ("run smoke score.rubric=absent", "score.rubric"),
        ("run smoke score.judge=m@{url} build.use_veto=false", "cannot reach the server at http://127.0.0.1"),
        ("generate smoke generate.teacher=m@{url}", "cannot reach the server at http://127.0.0.1"),
        ("eval smoke --policy m@{url}", "cannot reach the server at http://127.0.0.1"),
        ("build smoke generate.episodes=3", "was run with generate.episodes=28, not 3"),
    ],
)
def test_a_users_mistake_gives_one_line_and_harms_nothing(smoke_copy, arguments, cause):
    before, words = snapshot(smoke_copy), arguments.format(url=f"http://127.0.0.1:{free_port()}/v1").split()
    result = cli(*words, "--out", smoke_copy, *([] if words[0] == "import" else [FP32, "runtime.retries=0"]))
    assert (result.exit_code, type(result.exception)) == (1, SystemExit)
    (line,) = [line for line in result.stderr.splitlines() if "up to date" not in line and "Estimated time" not in line]
    assert line.startswith("error: ") and cause in line
    counted = {"cache/spending.sqlite": None}  # it also counts the replies that came from the cache
    assert snapshot(smoke_copy) | counted == before | counted


@pytest.mark.parametrize(
    ("command", "name"), [("score", "candidates.jsonl"), ("build", "scores.jsonl"), ("train", "data/sft.jsonl")]
)
def test_a_broken_json_line_is_named_and_harms_nothing(smoke_copy, command, name):
    first, second, *rest = (smoke_copy / name).read_bytes().split(b"\n")
    (smoke_copy / name).write_bytes(b"\n".join([first, second[:40], *rest]))
    before = snapshot(smoke_copy)
    result = cli(command, "smoke", "--out", smoke_copy, FP32)
    assert result.exit_code == 1
    assert result.stderr.count("\n") == 1 and f"{name}, line 2: " in result.stderr
    assert snapshot(smoke_copy) == before


def test_a_second_job_and_a_newer_format_are_refused(smoke_copy):
    with RunFolder(smoke_copy).locked():
        assert "another job is writing" in cli("build", "smoke", "--out", smoke_copy, FP32).stderr
    (smoke_copy / "manifest.json").write_text('{"format_version": 99}')
    assert "format version 99" in cli("build", "smoke", "--out", smoke_copy, FP32).stderr


def test_a_folder_of_the_users_own_files_is_not_written_over(tmp_path):
    (tmp_path / "recipe.yaml").write_text("model: tiny-random  # my notes")
    before = snapshot(tmp_path)
    assert "is not a run folder" in cli("run", tmp_path / "recipe.yaml", "--out", tmp_path).stderr
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("arguments", "said"),
    [("--help", "generate"), ("run smoke train.sft.epoch=2", "unknown key"), ("compare c.csv c.csv", "the gate")],
)
def test_a_quick_command_imports_neither_torch_nor_the_pipeline(tmp_path, arguments, said):
    (tmp_path / "c.csv").write_text("workflow,pairs,control_ok,fault_ok,both_ok\na,9,8,7,6\nb,9,8,7,7\n")
    command = [sys.executable, "-X", "importtime", "-m", "mulligan", *arguments.split()]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "mulligan.cli.main" in imported and said in result.stdout + result.stderr
    assert imported.isdisjoint({"torch", "transformers", "mulligan.pipeline.run", "mulligan.envs"})


@pytest.mark.parametrize("script", ["data_gen/generate.py", "rubric/score.py", "data_gen/build.py", "eval/evaluate.py"])
def test_each_top_level_script_runs_its_stage(smoke_copy, script):
    extra = ["--policy", "idle"] if "eval" in script else []
    command = [sys.executable, script, "smoke", "--out", smoke_copy, FP32, *extra]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert result.stderr.startswith("eval/idle: trials 16" if extra else f"{script.split('/')[1][:-3]}: up to date")
