"""Prices, the cap, the dry run, samples and keys."""

import asyncio
import json
import random
import re
import threading

import pytest
from support import FP32, cli, outputs, repeats, scripted_server, served, snapshot, steady_reply, usage_for

from mulligan import MulliganError, Run
from mulligan.core.folder import RunFolder
from mulligan.core.recipe import Price, Recipe, Source
from mulligan.core.recipe_file import load_recipe
from mulligan.models.backend import Request, Usage
from mulligan.models.ledger import Ledger, LedgerConfig
from mulligan.models.pool import Models
from mulligan.models.pricing import cost_of
from mulligan.pipeline.estimate import time_estimate
from mulligan.pipeline.preflight import check_dry_run, preflight

TRAINABLE = "model=tiny-random"
PRICED = [f"{role}.price={{input: 2, output: 8}}" for role in ("generate.rollout", "generate.teacher", "score.judge")]


def bill(seen):
    usages = [usage_for(body, [steady_reply(body)]) for body in seen]
    return sum(2 * usage["prompt_tokens"] + 8 * usage["completion_tokens"] for usage in usages) / 1e6


def test_cached_input_is_charged_at_its_own_price():
    usage = Usage(prompt_tokens=1000, reused_prompt_tokens=600, completion_tokens=100)
    assert cost_of(usage, Price(input=2, output=8, cached_input=0.5)) == pytest.approx((800 + 300 + 800) / 1e6)
    assert cost_of(usage, Price(input=2, output=8)) == pytest.approx(2800 / 1e6)


def test_the_cap_is_never_passed_holds_across_starts_and_the_job_goes_on_once_it_is_raised(tmp_path, unbroken):
    whole = bill(unbroken[1])
    with scripted_server(steady_reply) as (url, seen):
        Run("smoke", tmp_path, [*served(url), *PRICED]).generate()
        for share in (0.4, 0.4, 0.7):
            result = cli(
                "score", "smoke", "--out", tmp_path, *served(url), *PRICED, f"runtime.max_cost={share * whole}"
            )
            assert result.exit_code == 1 and "raise it and run the same command again" in result.stderr
            assert (share - 0.1) * whole < bill(seen) <= share * whole
        run = Run("smoke", tmp_path, [*served(url), *PRICED, f"runtime.max_cost={2 * whole}"])
        recorded = run.generate()["cost"] + run.score()["cost"]
    assert outputs(tmp_path) == unbroken[0] and repeats(seen) == 0
    assert recorded == pytest.approx(whole, abs=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_however_requests_overlap_and_die_the_ledger_stays_under_the_cap(seed):
    rng, billed = random.Random(seed), []

    async def spend(ledger, worker):
        while True:
            worst = rng.uniform(0.1, 3)
            await ledger.reserve(worker, worst)
            billed.append(cost := rng.uniform(0, worst))
            await asyncio.sleep(rng.random() / 1000)
            if rng.random() < 0.1:
                await ledger.forget(worker)
            else:
                await ledger.settle(worker, worst, Usage(cost=cost), "key", "reply")

    async def crowd():
        ledger = Ledger(LedgerConfig(cap=50))
        return await asyncio.gather(*(spend(ledger, str(n)) for n in range(20)), return_exceptions=True)

    assert all("max_cost=50" in str(error) for error in asyncio.run(crowd()))
    assert 25 < sum(billed) <= 50


def test_a_cap_without_a_price_and_a_missing_key_are_refused_before_anything_is_done(tmp_path):
    for more, cause in (("runtime.max_cost=5", "needs the price of j"), ("score.judge.api_key_env=ABSENT", "ABSENT")):
        result = cli("run", "smoke", "--out", tmp_path, "score.judge=j@http://127.0.0.1:1/v1", more)
        assert result.exit_code == 1 and cause in result.stderr and not (tmp_path / "episodes.jsonl").exists()


def test_a_key_reaches_no_file_and_no_message_even_when_the_server_repeats_it(tmp_path, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", "very-secret")

    def reply(body):
        return 500 if body["model"] == "judge" and body["seed"] % 5 == 0 else steady_reply(body)

    with scripted_server(reply) as (url, seen):
        keyed = [*served(url, episodes=2), "score.judge.api_key_env=JUDGE_KEY", "runtime.retries=0"]
        said = "".join(cli(command, "smoke", "--out", tmp_path, *keyed).output for command in ("generate", "score"))
    assert {body["authorization"] for body in seen if body["model"] == "judge"} == {"Bearer very-secret"}
    assert b"refused Bearer ***" in (tmp_path / "scores.jsonl").read_bytes()
    assert "secret" not in said and not any(b"very-secret" in content for content, _ in snapshot(tmp_path).values())


def test_a_dry_run_asks_nothing_writes_nothing_and_foresees_the_bill(tmp_path):
    with scripted_server(steady_reply) as (url, seen):
        settings = [*served(url), *PRICED, "generate.rollout=reference", TRAINABLE]
        run = Run("smoke", tmp_path / "run", settings)
        teacher, judge, *conduct = run.dry_run()
        assert conduct and all(line["stage"].endswith("/conduct") for line in conduct)
        shown = cli("run", "smoke", "--out", tmp_path / "run", "--dry-run", *settings).stdout
        assert not seen and not run.path.exists()
        assert f"{judge['requests']:,}" in shown and "at your prices" in shown
        assert (teacher["model"], teacher["requests"]) == ("teacher", run.generate()["requests"])
        seen.clear()
        (exact,) = run.dry_run("score")
        assert exact["requests"] == run.score()["requests"] == pytest.approx(judge["requests"], rel=0.15)
        assert bill(seen) < exact["cost_at_max_tokens"] and 1 < exact["cost"] / bill(seen) < 2
        assert run.dry_run() == conduct
        (run.path / "scores.jsonl").unlink()
        assert run.dry_run() == conduct  # every verdict is cached


def test_the_dry_run_of_a_whole_run_counts_a_served_baseline(tmp_path):
    with scripted_server(steady_reply) as (url, seen):
        rival = json.dumps({"name": "rival", "url": url, "price": {"input": 2, "output": 8}})
        size = ["eval={trials: 6, waste_trials: 0, stop_trials: 0, regression_tasks: 0}", f"eval.baselines=['{rival}']"]
        run = Run("smoke", tmp_path / "run", [*served(url), *size, TRAINABLE])
        counted = [line for line in run.dry_run() if line["stage"].startswith("eval") and line["model"] != "judge"]
        assert counted == run.dry_run("eval", policies=[rival]) and counted[0]["cost"] > 0
    assert not seen and not run.path.exists()


def test_a_recipe_without_a_model_is_pointed_to_the_commands_for_data(tmp_path):
    for command in (["run"], ["run", "--dry-run"], ["export"]):
        result = cli(*command, "smoke", "model=null", "--out", tmp_path)
        assert result.exit_code == 1 and "`build` and `export --format openai`" in result.stderr
    assert "no adapter has been trained yet" in cli("export", "smoke", "--out", tmp_path).stderr


def test_a_dry_run_says_when_the_cap_will_stop_the_run(tmp_path):
    def said(cap):
        return cli("generate", "smoke", "--out", tmp_path, "--dry-run", *settings, f"runtime.max_cost={cap}").stderr

    with scripted_server(steady_reply) as (url, _):
        teacher = json.dumps({"name": "t", "url": url, "price": {"input": 2, "output": 8}})
        settings = ["model=null", "generate={episodes: 2, stop_episodes: 0, clean_episodes: 0}"]
        settings.append(f"generate.teacher={teacher}")
        (line,) = Run("smoke", tmp_path, settings).dry_run("generate")
        assert "the cap will stop" in said(line["cost"] / 2) and "the cap" not in said(line["cost"] * 1.01)
        Run("smoke", tmp_path, [*settings, "seed=1"]).generate()  # what this spends counts too
        assert "the cap will stop" in said(line["cost"] * 1.01)


def test_the_dry_run_of_a_whole_run_passes_on_what_the_run_would_refuse(tmp_path, monkeypatch):
    def offline(recipe, folder):
        raise MulliganError("make sure that your connection is on.")

    judge = "score.judge={name: j, url: 'http://127.0.0.1:1/v1', api_key_env: NO_SUCH_KEY}"
    recipe, folder, notes = load_recipe("smoke", [judge]), RunFolder(tmp_path), []
    monkeypatch.setattr("mulligan.pipeline.preflight.check_training_ahead", offline)
    with pytest.raises(MulliganError, match=r"is on\. `mulligan score --dry-run`"):
        check_dry_run(recipe, folder)
    monkeypatch.setattr("mulligan.pipeline.preflight.check_training_ahead", lambda recipe, folder: None)
    monkeypatch.setattr("mulligan.pipeline.preflight.say", notes.append)
    check_dry_run(recipe, folder)
    assert "would be refused" in notes[0] and "NO_SUCH_KEY" in notes[0]


def test_a_dry_run_does_not_start_an_agent(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "agent.py").write_text("def run(task):\n    open('started', 'w').close()\n    return 'Done.'\n")
    size = ["eval={trials: 30, waste_trials: 0, stop_trials: 0}", "eval.baselines=[agent.py:run]"]
    for command in ("run", "eval"):
        result = cli(command, "smoke", *size, "--dry-run")
        assert result.exit_code == 0 and not (tmp_path / "started").exists()
    assert cli("eval", "smoke", *size, "--policy", "agent.py:run").exit_code == 0 and (tmp_path / "started").exists()


def test_a_dry_run_of_a_large_job_scales_up_a_sample(tmp_path, monkeypatch):
    run = Run("smoke", tmp_path, [*served("http://127.0.0.1:1/v1", episodes=44), "generate.teacher=null", TRAINABLE])
    whole = run.dry_run()
    monkeypatch.setattr("mulligan.pipeline.dry_run._SAMPLE", 15)
    for exact, sampled in zip(whole, run.dry_run(), strict=True):
        assert exact != sampled and sampled["prompt_tokens"] == pytest.approx(exact["prompt_tokens"], rel=0.3)
        assert sampled["cost"] is None


@pytest.mark.parametrize(("honours_n", "requests"), [(True, 1), (False, 3)])
def test_samples_are_one_request_unless_the_server_ignores_n(tmp_path, honours_n, requests):
    def reply(body):
        return [{"content": f"{body['seed']} {n}"} for n in range(body.get("n", 1) if honours_n else 1)]

    async def sample(url):
        async with Models(Recipe(model="unused"), RunFolder(tmp_path), Ledger(LedgerConfig())) as models:
            request = Request([{"role": "user", "content": "Hi."}], 8, temperature=1, samples=3)
            return await models.open(Source(name="m", url=url), calls=False).complete(request)

    with scripted_server(reply) as (url, seen):
        assert len({turn.text for turn in asyncio.run(sample(url))}) == 3
    assert len(seen) == requests


def test_a_policy_on_the_command_line_can_have_a_key_and_a_price(tmp_path, monkeypatch):
    monkeypatch.setenv("POLICY_KEY", "k")
    with scripted_server(steady_reply) as (url, seen):
        policy = json.dumps({"name": "m", "url": url, "api_key_env": "POLICY_KEY", "price": {"input": 2, "output": 8}})
        run = Run("smoke", tmp_path, ["model=unused", "eval={trials: 2, waste_trials: 0, stop_trials: 0}"])
        assert run.dry_run("eval", policies=[policy])[0]["cost"] > 0 and not seen
        (name,) = run.evaluate([f"{policy}+B6"])
        with pytest.raises(MulliganError, match="no dry run"):
            run.dry_run("train")
    counts = json.loads((tmp_path / "manifest.json").read_text())["stages"][f"eval/{name}"]["counts"]
    assert counts["cost"] == pytest.approx(bill(seen), abs=1e-6) and seen[0]["authorization"] == "Bearer k"


def test_the_estimate_has_the_time_of_sampling_and_of_the_judge(smoke, tiny):
    def estimate(*options):
        return time_estimate(load_recipe("smoke", options), RunFolder(smoke), ["generate", "score"], 1)

    assert "sampling" in estimate("generate.student_samples=1") and "sampling" not in estimate()
    assert "judging" not in estimate() and "judging" in estimate(f"score.judge={tiny}")
    served = ["score.judge=j@http://127.0.0.1:1/v1", "generate.episodes=2000"]
    slow, fast = (int(re.search(r"judging (\d+)", estimate(*served, f"runtime.concurrency={n}"))[1]) for n in (1, 10))
    assert slow == pytest.approx(10 * fast, rel=0.05)


@pytest.mark.parametrize(
    ("options", "parts"),
    [
        (["eval.trials=0"], []),
        (["eval.trials=0", "train.dpo.beta=0.3"], ["training"]),
        (["eval.trials=13"], ["evaluation"]),
        (["eval.regression_tasks=5"], ["evaluation"]),
    ],
)
def test_the_estimate_has_only_the_work_that_the_run_will_do(smoke_copy, capsys, options, parts):
    recipe = load_recipe("smoke", [FP32, *options])
    preflight(recipe, RunFolder(smoke_copy), recipe.train.arms)
    assert re.findall(r"[( ](sampling|judging|training|evaluation) \d", capsys.readouterr().err) == parts


def capped(tmp_path, url, *more, cap=0.05):
    """What an evaluation says when the cap stops it, at 10 a million tokens out."""
    policy = f"{{name: m, url: '{url}', price: {{input: 0, output: 10}}, options: {{{', '.join(more)}}}}}"
    options = [f"runtime.max_cost={cap}", "runtime.timeout=0.3", "eval.trials=100"]
    return cli("eval", "smoke", "--out", tmp_path, *options, "--policy", policy).stderr


def billed_for(completion, total, **choice):
    usage = {"prompt_tokens": 100, "completion_tokens": completion, "total_tokens": total}
    return json.dumps({"choices": [{"message": {"content": "Hi."}} | choice], "usage": usage}).encode()


def test_thinking_that_shows_only_in_the_total_is_charged_and_reserved_for(tmp_path):
    with scripted_server(lambda body: billed_for(10, 1100)) as (url, seen):
        assert all("stopped at runtime.max_cost" in capped(tmp_path, url) for _ in range(3))
    assert 0.03 <= len(seen) * 1000 * 10 / 1e6 <= 0.05


@pytest.mark.parametrize("trouble", ["hangs", 504, billed_for(32, 132, finish_reason="error")])
def test_every_attempt_that_may_be_billed_is_charged(tmp_path, trouble):
    released = threading.Event()
    with scripted_server(lambda body: released.wait() and 500 if trouble == "hangs" else trouble) as (url, seen):
        said = capped(tmp_path, url, cap=0.001)
        released.set()
    assert "stopped at runtime.max_cost" in said and len(seen) == 3  # each may have had 32 tokens


def test_a_cap_is_refused_where_a_reply_has_no_limit(tmp_path):
    with scripted_server(lambda body: billed_for(10, 110)) as (url, seen):
        assert "give max_completion_tokens" in capped(tmp_path, url, "max_tokens: null") and not seen
        assert "stopped at" in capped(tmp_path, url, "max_tokens: null", "max_completion_tokens: 20", cap=0.001)
    assert 0 < len(seen) <= 10
