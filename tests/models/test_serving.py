"""What decides how vLLM runs, and in what order it is asked. tests/models/test_vllm.py runs the engine itself."""

import asyncio
import json
import random
from contextlib import ExitStack
from pathlib import Path

import pytest
from transformers import Qwen3_5Config, Qwen3Config, Qwen3MoeConfig

from mulligan.core.concurrency import cancel
from mulligan.core.recipe_file import load_recipe
from mulligan.models.engines import keeping_engines, using_engine
from mulligan.models.placement import sequence_limit, spread, weight_bytes
from mulligan.models.routing import Router
from mulligan.models.slots import Slots, keeping_place

QWEN3_8B, QWEN3_32B = 15.3, 61.0  # GiB in bfloat16


@pytest.mark.parametrize(
    ("weights", "gpus", "gib", "given", "expected"),
    [
        (QWEN3_8B, 8, 80, {}, (1, 8)),
        (QWEN3_8B, 3, 24, {}, (1, 3)),
        (QWEN3_32B, 8, 80, {}, (2, 4)),
        (QWEN3_32B, 8, 40, {}, (4, 2)),
        (QWEN3_32B, 8, 141, {}, (1, 8)),
        (QWEN3_32B, 3, 24, {}, (2, 1)),
        (QWEN3_8B, 8, 80, {"tensor_parallel_size": 2}, (2, 4)),
        (QWEN3_8B, 8, 80, {"data_parallel_size": 1}, (1, 1)),
        (QWEN3_32B, 8, 40, {"data_parallel_size": 4}, (2, 4)),
        (QWEN3_32B, 8, 80, {"pipeline_parallel_size": 2}, (1, 4)),
    ],
)
def test_a_model_is_split_only_as_far_as_it_must_be_and_then_replicated(weights, gpus, gib, given, expected):
    found = spread(Qwen3Config(), weights, gpus, 0.9 * gib, given)
    assert (found["tensor_parallel_size"], found["data_parallel_size"]) == expected


def test_the_recipe_for_eight_gpus_leaves_its_student_a_replica_on_each():
    given = load_recipe("qwen3-8b-8gpu").runtime.vllm
    assert spread(Qwen3Config(), QWEN3_8B, 8, 0.9 * 40, given) == {"tensor_parallel_size": 1, "data_parallel_size": 8}


def test_only_a_model_with_recurrent_layers_runs_fewer_sequences_than_vllm_would():
    assert (sequence_limit(Qwen3Config()), sequence_limit(Qwen3_5Config())) == ({}, {"max_num_seqs": 256})


def test_a_split_divides_the_heads_and_a_mixture_is_not_replicated():
    assert spread(Qwen3Config(num_attention_heads=28), 999, 8, 72, {})["tensor_parallel_size"] == 4
    assert spread(Qwen3MoeConfig(), 57, 8, 72, {}) == {"tensor_parallel_size": 2, "data_parallel_size": 1}


def test_weights_are_sized_by_their_files_in_the_dtype_that_they_are_loaded_in(tiny, tmp_path):
    stored = Path(tiny, "model.safetensors").stat().st_size
    assert (weight_bytes(tiny, "float32"), weight_bytes(tiny, "bfloat16")) == (stored, stored / 2)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"metadata": {"total_size": 1000}}))
    Qwen3Config(dtype="float32", quantization_config={"quant_method": "awq"}).save_pretrained(tmp_path)
    assert weight_bytes(str(tmp_path), "bfloat16") == 1000


@pytest.mark.parametrize("seed", range(3))
def test_episodes_with_one_system_prompt_fill_all_replicas_and_stay_on_their_own(seed):
    rng, router, moves = random.Random(seed), Router(8), 0
    prompts = [[0] * 500 + [episode] * 200 for episode in range(256)]
    under_way = {}
    for episode in [*range(256), *rng.choices(range(256), k=1000)]:
        before, held = under_way.pop(episode, (None, ExitStack()))
        held.close()
        prompts[episode] += [rng.randrange(99)] * 70
        under_way[episode] = held.enter_context(router.route(prompts[episode], None)), held
        moves += before not in (None, under_way[episode][0])
    loads = [sum(replica == n for replica, _ in under_way.values()) for n in range(8)]
    assert moves < 20 and max(loads) <= 1.5 * min(loads) + 1


class Engine:
    def __init__(self, arguments, log):
        self.name, self.log = arguments["model"], log
        log.append(f"+{self.name}")

    def close(self):
        self.log.append(f"-{self.name}")


def stage(log, *models):
    arguments = [{"model": model} for model in models]
    with ExitStack() as using:
        for own in arguments:
            using.enter_context(using_engine(own, lambda given: Engine(given, log), arguments))


def test_an_engine_serves_all_who_ask_for_it_and_ends_with_its_stage():
    stage(log := [], "a", "a")
    stage(log, "a")
    assert log == ["+a", "-a", "+a", "-a"]


def test_a_kept_engine_serves_the_next_stage_and_makes_room_before_another_starts():
    log = []
    with pytest.raises(KeyboardInterrupt), keeping_engines([]):
        for models in (["a", "user"], ["a", "user"], ["b", "user"], ["c"]):
            stage(log, *models)
        raise KeyboardInterrupt
    assert log == ["+a", "+user", "-a", "+b", "-user", "-b", "+c", "-c"]


def test_requests_that_keep_their_place_go_before_those_that_came_meanwhile():
    slots, order = Slots(1), []

    async def request(name):
        async with slots:
            order.append(name)
            await asyncio.sleep(0.001)

    async def episode(name):
        with keeping_place():
            await request(name.upper())
            await asyncio.gather(request(name), request(name))

    async def job():
        await asyncio.gather(*map(episode, "abcd"))

    asyncio.run(job())
    assert "".join(order) == "ABaabbCDccdd"


@pytest.mark.parametrize("seed", range(5))
def test_however_requests_are_cancelled_no_slot_is_lost_or_gained(seed):
    rng, slots, inside, most = random.Random(seed), Slots(3), set(), []

    async def request(number):
        async with slots:
            try:
                inside.add(number)
                most.append(len(inside))
                await asyncio.sleep(0)
            finally:
                inside.remove(number)

    async def crowd():
        tasks = [asyncio.create_task(request(number)) for number in range(60)]
        for _ in range(30):
            await asyncio.sleep(0)
            rng.choice(tasks).cancel()
        await cancel(tasks)
        assert max(most) == 3
        most.clear()
        await asyncio.wait_for(asyncio.gather(*map(request, range(9))), 5)

    asyncio.run(crowd())
    assert max(most) == 3
