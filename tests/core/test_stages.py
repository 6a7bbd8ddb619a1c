import pytest

from mulligan.core.dependencies import KEY, keys
from mulligan.core.folder import RunFolder
from mulligan.core.recipe_file import load_recipe
from mulligan.core.stage_graph import audit_stage, eval_stage, stages, suite_stage
from mulligan.pipeline.evaluation import SUITES


def test_only_a_key_of_the_recipe_can_be_depended_on():
    assert keys(KEY.world, KEY.eval.split, KEY.runtime.vllm["quantization"]).keys == {
        "world",
        "eval.split",
        "runtime.vllm.quantization",
    }
    for slip in (lambda: KEY.eval.splitt, lambda: KEY.world.domain_files, lambda: "seed"):
        with pytest.raises(AttributeError):
            keys(slip())


@pytest.mark.parametrize("suite", SUITES.values())
def test_every_suite_declares_its_dependencies(suite, tmp_path):
    recipe = load_recipe("smoke")
    evaluation = eval_stage(RunFolder(tmp_path), recipe, "reference", recipe.generate.rollout)
    assert suite_stage(evaluation, suite.name).depends_on.keys


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("generate", "generate.temperature", "0.3"),
        ("generate", "generate.teacher", "idle"),
        ("generate", "generate.teacher", "null"),
        ("audit", "audit.second_judge", "judge@http://127.0.0.1:1/v1"),
    ],
)
def test_a_key_newer_than_an_output_leaves_it_standing_until_it_is_set(name, key, value, tmp_path):
    def stage(*overrides):
        folder, recipe = RunFolder(tmp_path), load_recipe("smoke", overrides)
        return (stages(folder, recipe) | {"audit": audit_stage(folder, recipe, "rules", None)})[name]

    stage().run(dict)
    stored = RunFolder(tmp_path).manifest().stages[stage().name].settings
    older = {path: then for path, then in stored.items() if not path.startswith(key)}
    assert older != stored
    assert stage().changed_since(older) is None
    assert key in stage(f"{key}={value}").changed_since(older)
