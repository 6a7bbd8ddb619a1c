"""A result belongs to the model and the tools that are there now, and what is replaced is kept."""

import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from logged import LOOK, imported, log, write_logs
from shop import write_shop
from support import FP32, cli, lines, scripted_server

from mulligan import MulliganError, Run, compare, import_episodes, stats, write_report
from mulligan.core.folder import RunFolder
from mulligan.core.recipe_file import load_recipe
from mulligan.core.stage_graph import stages
from mulligan.core.user_files import code_behind

FEW = "eval={trials: 4, waste_trials: 0, stop_trials: 0}"


def test_after_retraining_the_old_verdict_is_refused_the_old_adapter_kept_and_the_export_renamed(smoke_copy):
    weights = (smoke_copy / "adapters/dpo/adapter_model.safetensors").read_bytes()
    first = Run("smoke", smoke_copy, [FP32]).export("adapter")["model"]
    run = Run("smoke", smoke_copy, [FP32, "train.dpo.learning_rate=0.002"])
    run.train(["dpo"])
    for target in (f"{smoke_copy}:dpo", smoke_copy, smoke_copy / "eval/dpo", smoke_copy / "eval/dpo/trials.jsonl"):
        for read in (stats, lambda target: compare(f"{smoke_copy}:clean", target)):
            with pytest.raises(MulliganError, match="dpo was trained again after its evaluation"):
                read(target)
    page = write_report(smoke_copy).read_text(encoding="utf-8")
    assert "No verdict" in page and "dpo is left out" in page
    assert run.export("adapter")["model"] != first
    assert "It has not been evaluated" in (smoke_copy / "export/adapter/README.md").read_text(encoding="utf-8")
    (kept,) = smoke_copy.glob("replaced/dpo/*/dpo")
    assert (kept / "adapter_model.safetensors").read_bytes() == weights
    old_trials = lines(smoke_copy / "eval/dpo/trials.jsonl")
    _, old = run.evaluate(["dpo", str(kept)])
    assert [t["messages"] for t in lines(smoke_copy / "eval" / old / "trials.jsonl")] == [
        t["messages"] for t in old_trials
    ]
    assert compare(f"{smoke_copy}:clean", f"{smoke_copy}:dpo")["candidate"] == "dpo"


def test_a_checkpoint_folder_that_was_written_over_loses_its_results(smoke_copy, tmp_path):
    checkpoint = shutil.copytree(smoke_copy / "adapters/sft", tmp_path / "checkpoint")
    Run("smoke", smoke_copy, [FP32, FEW]).evaluate([str(checkpoint)])
    assert stats(f"{smoke_copy}:checkpoint")["pass_at_1"]["n"] == 4
    shutil.copytree(smoke_copy / "adapters/dpo", checkpoint, dirs_exist_ok=True)
    with pytest.raises(MulliganError, match="was evaluated before a change to policy"):
        stats(f"{smoke_copy}:checkpoint")


def test_a_served_model_is_played_again_unless_a_revision_names_it(tmp_path):
    words = ["Hello."]
    with scripted_server(lambda body: {"content": words[-1]}) as (url, _):
        policies = [f"m@{url}", f"{{name: pinned, url: '{url}', revision: 1}}"]
        Run("smoke", tmp_path, [FEW]).evaluate(policies)
        words.append("All done.")
        found = Run("smoke", tmp_path, [FEW]).evaluate(policies)
    assert [one["false_success"]["value"] for one in found.values()] == [1, 0]
    assert "if that has changed, evaluate it again" in compare(f"{tmp_path}:pinned", f"{tmp_path}:m")["notes"][-1]


@pytest.mark.parametrize("form", [(), ("--mcp", "stdio")])
def test_an_edit_to_the_tools_behind_a_domain_makes_its_stages_due_and_its_results_stale(tmp_path, form):
    assert cli("init", tmp_path, *form).exit_code == 0
    assert [file.name for file in code_behind(tmp_path / "domain.py")] == [*["server.py"] * bool(form), "tools.py"]
    if form:
        return
    recipe, tools = tmp_path / "recipe.yaml", tmp_path / "tools.py"
    options = [FEW, "generate={voice: none, student_samples: 0, episodes: 2, stop_episodes: 0, clean_episodes: 0}"]
    (run := Run(recipe, tmp_path / "run", options)).generate()
    run.evaluate(["reference"])
    tools.write_text(tools.read_text() + "# edited\n")
    why = stages(RunFolder(run.path), load_recipe(recipe, options))["generate"].why_due()
    assert why == "was run before a change to the code in tools.py"
    with pytest.raises(MulliganError, match=r"before a change to the code in tools\.py"):
        stats(run.path)


def test_an_edited_module_is_run_anew_in_the_same_process(tmp_path):
    recipe = write_shop(tmp_path, ('POLICY = "Ask before you refund anything."', "from shop_rules import POLICY"))
    for policy in ("Ask first.", "Ask twice."):
        (tmp_path / "shop_rules.py").write_text(f"POLICY = {policy!r}")
        Run(recipe, tmp_path / "run", [FEW]).evaluate(["reference"])
        assert lines(tmp_path / "run/eval/reference/trials.jsonl")[0]["messages"][0]["content"] == policy


def test_hand_edits_to_the_rows_are_kept_and_named_when_build_replaces_them(smoke_copy):
    assert cli("build", "smoke", "--out", smoke_copy, FP32, "build.max_pairs=8").exit_code == 0
    assert not (smoke_copy / "replaced").exists()
    rows = smoke_copy / "data/sft.jsonl"
    rows.write_bytes(edited := rows.read_bytes().partition(b"\n")[2])
    result = cli("build", "smoke", "--out", smoke_copy, FP32)
    (kept,) = smoke_copy.glob("replaced/build/*/sft.jsonl")
    assert kept.read_bytes() == edited != rows.read_bytes() and "your edits to sft.jsonl" in result.stderr


@pytest.mark.parametrize(
    ("key", "due"),
    [
        ("train.sft.options={logging_steps: 5, save_total_limit: 3, gradient_checkpointing: true}", []),
        ("train.dpo.options={dataloader_num_workers: 2}", []),
        *(
            (key, [])
            for key in ("score.attempts=5", "generate.playouts=9", "build.mix_share=0.5", "train.report_to=wandb")
        ),
        ("train.dpo.options={logging_steps: 5, weight_decay: 0.1}", ["dpo"]),
    ],
)
def test_a_key_that_changes_nothing_redoes_nothing(smoke, key, due):
    planned = stages(RunFolder(smoke), load_recipe("smoke", [FP32, key]))
    assert [name for name, stage in planned.items() if name != "grpo" and stage.pending()] == due


@pytest.mark.parametrize(
    "name", ["generated.jsonl", "episodes.jsonl", "skipped.jsonl", "data/sft.jsonl", "export/hub/a.jsonl"]
)
@pytest.mark.parametrize("used", [False, True])
def test_an_import_never_takes_a_file_that_a_run_would_replace(tmp_path, name, used):
    if used:
        Run("smoke", tmp_path, [FEW]).evaluate(["idle"])
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    before = write_logs(tmp_path / name, log(LOOK, "Done.")).read_bytes()
    with pytest.raises(MulliganError, match="would replace"):
        import_episodes([tmp_path / name], tmp_path)
    assert (tmp_path / name).read_bytes() == before


@pytest.mark.parametrize("step", ["write_json", "RunFolder.record"])
def test_an_import_that_was_killed_takes_the_same_command_again(tmp_path, step):
    file = write_logs(tmp_path / "logs.jsonl", log(LOOK, "Done."))
    job = (
        "import os, sys; from mulligan.pipeline import importing\n"
        f"real = importing.{step}\n"
        "written = lambda: os.path.exists(sys.argv[2] + '/episodes.jsonl')\n"
        f"importing.{step} = lambda *a, **k: os._exit(9) if written() else real(*a)\n"
        "importing.import_episodes([sys.argv[1]], sys.argv[2])"
    )
    assert subprocess.run([sys.executable, "-c", job, file, tmp_path / "run"]).returncode == 9
    with pytest.raises(MulliganError, match="already holds other episodes"):
        import_episodes([write_logs(tmp_path / "other.jsonl", log(LOOK, "Other."))], tmp_path / "run")
    assert imported(tmp_path, log(LOOK, "Done."))[0]["episodes"] == 1


@pytest.mark.parametrize("hang", ["time.sleep(600)", "return asyncio.sleep(600)"])
def test_ctrl_c_in_a_hanging_tool_ends_at_once_with_no_traceback(tmp_path, hang):
    mark = tmp_path / "hanging"
    stuck = f"        Path({str(mark)!r}).touch()\n        {hang}\n        if name =="
    imports = "import asyncio, time\nfrom pathlib import Path\nfrom mulligan"
    recipe = write_shop(tmp_path, ("        if name ==", stuck), ("from mulligan", imports))
    command = [sys.executable, "-m", "mulligan", "eval", recipe, "--out", tmp_path / "run", "--policy", "reference"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=_take_interrupts) as job:
        while not mark.exists() and job.poll() is None:
            time.sleep(0.05)
        time.sleep(0.3)
        job.send_signal(signal.SIGINT)
        _, said = job.communicate(timeout=20)  # the tool's own limit is 30 s
    assert job.returncode == 130 and "Traceback" not in said, said


def _take_interrupts():
    """A job that a shell has put in the background ignores them, and so would its children."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.mark.slow
@pytest.mark.parametrize("room", [0.5, 1.2], ids=["for no weights", "for no optimizer"])
def test_a_full_disk_in_training_is_one_line_and_loses_no_adapter(smoke_copy, room):
    import resource

    size = int(room * (smoke_copy / "adapters/dpo/adapter_model.safetensors").stat().st_size)

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    shutil.rmtree(smoke_copy / "adapters/dpo")
    command = [
        sys.executable,
        "-B",
        "-m",
        "mulligan",
        "train",
        "smoke",
        "--out",
        smoke_copy,
        FP32,
        "train.checkpoint_steps=2",
    ]
    result = subprocess.run(command, capture_output=True, text=True, preexec_fn=small_disk)
    assert result.returncode == 1 and "Traceback" not in result.stderr, result.stderr
    assert result.stderr.splitlines()[-1].startswith("error: cannot write")
    assert Run("smoke", smoke_copy, [FP32]).train()["dpo"]["steps"] and Path(smoke_copy, "adapters/dpo").exists()
