import re

import pytest
from support import ROOT

from mulligan import MulliganError
from mulligan.core.recipe import Source, recipe_keys
from mulligan.core.recipe_file import load_recipe
from mulligan.rollout.policies import SCRIPTED


@pytest.fixture
def written(tmp_path):
    def load(content, *overrides):
        (tmp_path / "mine.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_recipe(tmp_path / "mine.yaml", overrides)

    return load


def test_a_recipe_as_people_type_and_save_it(written):
    recipe = written("\ufeffmodel: m\r\n\r\nbuild:\r\n  # nothing yet\r\ntrain:\r\n  sft: {learning_rate: 1e-4}\r\n")
    assert recipe == written("model: m", "train.sft.learning_rate=0.0001")


def test_a_served_model_is_one_string_or_a_mapping(written):
    keyed = written("model: m", "score.judge=org/j@http://127.0.0.1:1/v1", "score.judge.api_key_env=KEY")
    assert keyed.score.judge == Source(name="org/j", url="http://127.0.0.1:1/v1", api_key_env="KEY")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("model: m\ntrain: {sft: {epoch: 2}}", "train.sft: unknown key 'epoch'; the nearest known one is 'epochs'"),
        ("model: m\nprotocol: plan", "nearest known one is 'agent.protocol'"),
        ("model: m\ntrain: {}\ntrain: {}", 'line 3: not valid YAML: found duplicate key "train"'),
        ("model: m\n\tseed: 1", "line 2: not valid YAML"),
        ("model:\xa0m\nseed: 1", "line 1 has a no-break space"),
        ("model: m\neval: {trials: many}", "eval.trials: Input should be a valid integer"),
        ("model: m\nworld: {faults: [Timeout]}", "'Timeout_Error'"),
        ("model: m\nscore: {judge: 'http://127.0.0.1:1/v1'}", "name the model too"),
        ("model: m\nscore: {judge: {name: j, price: {input: 1, output: 1}}}", "for a model behind a server"),
        ("model: m\nscore: {judge: {name: j, url: 'localhost:8000'}}", "a url is http(s)://HOST/PATH"),
        ("model: m\nruntime: {ray: {address: local}}", "only joins a running cluster"),
        ("model: m\nworld: {tier: plain}", "the plain tier has been removed. To upgrade, delete world.tier"),
        (
            "model: m\ngenerate: {voice: reference}",
            "reference voice has been removed. To upgrade, delete generate.voice",
        ),
        ("", "a recipe is a mapping"),
        ("model: m".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_recipe_gets_a_message_that_names_the_cause(written, content, message):
    with pytest.raises(MulliganError, match=re.escape(message)):
        written(content)


@pytest.mark.parametrize(
    "judge",
    ["{name: j, url: 'http://h/v1', api_key_env: sk-secret}", "j@https://me:secret@h/v1", "j@http://h/v1?key=secret"],
)
def test_a_key_in_the_recipe_is_refused_and_not_repeated(written, judge):
    with pytest.raises(MulliganError, match="api_key_env") as caught:
        written("model: m", f"score.judge={judge}")
    assert "secret" not in str(caught.value)


def test_no_scripted_policy_is_taken_for_a_model():
    assert [name for name in [*SCRIPTED, "rules", "base", "org/model"] if Source(name=name).in_process] == [
        "base",
        "org/model",
    ]


def test_the_reference_page_lists_every_key_with_its_true_default(written):
    page = (ROOT / "docs/reference/recipe.md").read_text(encoding="utf-8").partition("## Naming a model")[0]
    rows = re.findall(r"^\| `([\w.]+)` \| `(.*?)` \|", page, re.MULTILINE)
    assert [key for key, _ in rows] == list(recipe_keys())
    assert written("model: m", *(f"{key}={default}" for key, default in rows)) == written("{}")
