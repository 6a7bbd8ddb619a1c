import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, cli, outputs, repeats, scripted_server, served, steady_reply, usage_for

from mulligan import MulliganError, Run
from mulligan.core.folder import RunFolder, Shard


@pytest.mark.slow
def test_an_array_of_the_slurm_script_and_a_merge_give_the_rows_of_one_process(tmp_path, unbroken):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with scripted_server(steady_reply) as (url, seen):
        for stage, size in (("generate", 3), ("score", 2)):
            command = [
                "bash",
                ROOT / "data_gen/slurm.sbatch",
                stage,
                str(size),
                "smoke",
                "--out",
                tmp_path,
                *served(url),
            ]
            tasks = [
                subprocess.Popen(command, env=os.environ | {"PATH": path, "SLURM_ARRAY_TASK_ID": str(n)})
                for n in range(size)
            ]
            assert [task.wait() for task in tasks] == [0] * size
            result = cli("merge", "smoke", "--out", tmp_path, *served(url))
            assert result.exit_code == 0, result.output
    assert outputs(tmp_path) == unbroken[0]
    assert (
        len(seen)
        == len(unbroken[1])
        == sum(getattr(Run("smoke", tmp_path, served(url)), s)()["requests"] for s in ("generate", "score"))
    )
    assert not list(tmp_path.glob("cache/shards/**/*.sqlite"))
    assert "nothing to merge" in cli("merge", "smoke", "--out", tmp_path, *served(url)).stderr


def test_a_merge_names_what_is_lacking_and_no_shards_work_is_done_twice(tmp_path, unbroken):
    with scripted_server(steady_reply) as (url, seen):
        run = Run("smoke", tmp_path, served(url))
        assert run.generate(shard="1/4") == {"episodes": 2, "unanswered": 0}
        with pytest.raises(MulliganError, match="was run with this recipe and these overrides"):
            Run("smoke", tmp_path, [*served(url), "seed=1"]).merge()
        with pytest.raises(MulliganError, match="shards 0/4, 2/4, 3/4 have not finished"):
            run.merge()
        with pytest.raises(MulliganError, match="mulligan merge"):
            run.score(shard="0/2")
        run.generate(shard="1/4")
        run.generate(shard="0/3")
        run.generate()
        run.score(shard="0/2")
        run.score()
    assert outputs(tmp_path) == unbroken[0] and repeats(seen) == 0


def test_shards_together_stay_under_the_cap(tmp_path):
    with scripted_server(steady_reply) as (url, seen):
        flat = ["generate.teacher=null", "generate.rollout.price={input: 0, output: 1000000}", "runtime.max_cost=200"]
        run = Run("smoke", tmp_path, [*served(url), *flat, "agent.max_tokens=50"])
        for shard in ("0/2", "1/2"):
            with pytest.raises(MulliganError, match="this shard's part, 100, of"):
                run.generate(shard=shard)
    assert 0 < sum(usage_for(body, [steady_reply(body)])["completion_tokens"] for body in seen) <= 200


@pytest.mark.parametrize(
    ("holder", "command", "refused"),
    [("0/2", "--shard 1/2", False), ("0/2", "--shard 0/2", True), ("0/2", "", True), (None, "--shard 0/2", True)],
)
def test_only_different_shards_work_in_one_folder_at_once(tmp_path, holder, command, refused):
    few = [
        "model=unused",
        "generate={voice: none, student_samples: 0, episodes: 0, stop_episodes: 0, clean_episodes: 2}",
        "world.composed=0",
    ]
    with RunFolder(tmp_path).locked(holder and Shard.parse(holder)):
        result = cli("generate", "smoke", "--out", tmp_path, *command.split(), *few)
    assert ("another job is writing" in result.stderr) == refused == bool(result.exit_code)


@pytest.mark.parametrize("shard", ["4/4", "1", "-1/4", "/4", "0/0"])
def test_a_bad_shard_is_explained(tmp_path, shard):
    assert "from 0 to n - 1" in cli("generate", "smoke", "--out", tmp_path, f"--shard={shard}").stderr
