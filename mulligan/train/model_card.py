"""This module writes an exported model's card: what it was trained on, how it scored, and how to serve it."""

from itertools import takewhile
from pathlib import Path

from mulligan.core.files import as_yaml, read_json
from mulligan.core.folder import RunFolder
from mulligan.core.methods import CONTROL, METHODS
from mulligan.core.recipe import Recipe, Source
from mulligan.core.stage_graph import eval_stage
from mulligan.data_gen.card import public_name, scored_by

_UNITS = {"rows": "turns", "pairs": "pairs", "groups": "groups of its own episodes"}
_MEASURES = {"pass_at_1": "Pass@1", "control": "Success without a fault", "far": "Failure avoidance"}


def _training(recipe: Recipe, folder: RunFolder, arm: str) -> str:
    counts = {name: entry.counts for name, entry in folder.manifest().stages.items()}
    if arm == CONTROL:
        what = f"SFT on {counts[arm]['rows']:,} turns of fault-free episodes. This is the control of a recovery run."
    else:
        used = [METHODS[name] for name in takewhile(arm.__ne__, METHODS) if name in recipe.train.method] + [
            METHODS[arm]
        ]
        steps = (
            f"{one.name.upper()} on {counts[one.name][one.learns_from]:,} {_UNITS[one.learns_from]}" for one in used
        )
        what = f"{', then '.join(steps)}." + f" Candidates were {scored_by(recipe)}." * used[0].built
    return (
        f"{'QLoRA' if recipe.train.load_in_4bit else 'LoRA'} of rank {recipe.train.lora.r}: {what}"
        f"{' It went on from the adapter of an earlier round.' if recipe.previous else ''} "
        f"The protocol was `{recipe.agent.protocol}`, and thinking was {'on' if recipe.thinking else 'off'}."
    )


def _evaluation(recipe: Recipe, folder: RunFolder, arm: str) -> str:
    stages = {name: eval_stage(folder, recipe, name, Source(name=name)) for name in ("base", "clean", arm)}
    rules = {
        name: folder.manifest().stages[one.name].definition for name, one in stages.items() if not one.why_changed()
    }
    names = [name for name in rules if rules[name] == rules.get(arm)]
    if arm not in names:
        return "It has not been evaluated on trials."
    results = [read_json(folder.evaluation(name) / "metrics.json") for name in names]
    world = "the recipe's domains" if recipe.world.domains else "the built-in domains"
    lines = [f"| | {' | '.join(names)} |", "|---|" + "--:|" * len(names)]
    for key, label in _MEASURES.items():
        found = [result[key] for result in results]
        cells = ["-" if e["value"] is None else f"{e['value']:.0%} [{e['low']:.0%}, {e['high']:.0%}]" for e in found]
        lines.append(f"| {label} | {' | '.join(cells)} |")
    return (
        f"{results[-1]['pass_at_1']['n']} trials of `{recipe.eval.split}` workflows in {world}, "
        f"with 95% intervals{', on tool results that a model simulated' * ('simulated' in results[-1])}. "
        "They were run with the adapter unmerged.\n\n" + "\n".join(lines)
    )


def model_card(recipe: Recipe, folder: RunFolder, arm: str, merged: bool, serve: str, verdicts: list[str]) -> str:
    base = public_name(recipe.model_name)
    metadata = {"library_name": "transformers" if merged else "peft", "pipeline_tag": "text-generation"}
    on_the_hub = not Path(folder.base_model(recipe)).is_dir()
    tagged = metadata | ({"base_model": base} if on_the_hub else {}) | {"tags": ["mulligan", "tool-use", "lora"]}
    sections = [
        f"---\n{as_yaml(tagged)}---",
        f"# {base}, tuned with Mulligan",
        f"{'The merged model' if merged else 'An adapter'} of the `{arm}` arm. The base model's licence applies.",
        "## Training",
        _training(recipe, folder, arm),
        "## Evaluation",
        *verdicts,
        _evaluation(recipe, folder, arm),
        "## Serving",
        "Use the chat template in this folder. From inside it:",
        f"```\n{serve}\n```",
    ]
    return "\n\n".join(sections) + "\n"
