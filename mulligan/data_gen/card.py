"""The data card: what the rows are, where they came from, and what was left out."""

from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path

from mulligan.core.recipe import Recipe
from mulligan.data_gen.rows import Row
from mulligan.envs.synthetic.workflows import is_simulated
from mulligan.rubric.structure import BY_EXECUTION, STRUCTURE_ONLY

_BY = ("judge", "schemas", "faults", "natural", "workflow", "completion_source", "chosen_source", "rejected_source")


def front_matter(files: dict[str, str]) -> str:
    """Tells `datasets` and the Hub which file holds each of the folder's datasets."""
    configs = "".join(f"  - config_name: {name}\n    data_files: {file}\n" for name, file in files.items())
    return f"---\nconfigs:\n{configs}---"


class Makeup:
    """What the card says of a dataset, counted as its rows go by."""

    def __init__(self) -> None:
        self.rows = self.recovery = self.unexecuted = self.longer_chosen = self.shorter_chosen = 0
        self.by: dict[str, Counter[str]] = defaultdict(Counter)

    def add(self, row: Row) -> None:
        gap = row.trace.get("chosen_tokens", 0) - row.trace.get("rejected_tokens", 0)
        self.rows += 1
        self.recovery += row.trace["recovery"]
        self.unexecuted += not row.trace["executed"]
        self.longer_chosen += gap > 0
        self.shorter_chosen += gap < 0
        for field in row.trace.keys() & _BY:
            self.by[field].update(row.trace[field].split("+"))


def _table(heading: str, **columns: Counter[str]) -> str:
    names = sorted(set().union(*columns.values()))
    lines = [f"| {heading} | {' | '.join(columns)} |", "|---|" + "--:|" * len(columns)]
    for name in names:
        label = " ".join(name.split()).replace("|", r"\|").replace("<", "&lt;")  # imported tags are anyone's text
        lines.append(f"| {label} | {' | '.join(str(column[name]) for column in columns.values())} |")
    return "\n".join(lines)


def public_name(model: str) -> str:
    """The card may be published, and a local model's path is nobody else's business."""
    return Path(model).name if Path(model).is_absolute() else model


def scored_by(recipe: Recipe) -> str:
    judge = recipe.score.judge.name
    return "rule-scored, with no judge model" if judge == "rules" else f"scored by the model `{public_name(judge)}`"


def _length_bias(pairs: Makeup) -> str:
    if not pairs.rows:
        return "There are no pairs."
    longer, shorter = pairs.longer_chosen / pairs.rows, pairs.shorter_chosen / pairs.rows
    return (
        f"Picking the longer side finds `chosen` in {longer:.0%} of pairs, and picking the shorter in {shorter:.0%}. "
        "The further either is above 50%, the more of the preference a model can learn from length alone."
    )


def _provisos(sft: Makeup, pairs: Makeup) -> str:
    def count(field: str, holds: Callable[[str], bool]) -> int:
        return sum(n for rows in (sft, pairs) for value, n in rows.by[field].items() if holds(value))

    notes = {
        "are of imported episodes, and so unexecuted": sft.unexecuted + pairs.unexecuted,
        "are of logs, where the rules score only legality, statuses and form": count("judge", STRUCTURE_ONLY.__eq__),
        "are of an environment, where the rules score only what execution shows": count("judge", BY_EXECUTION.__eq__),
        "show schemas that were inferred from calls": count("schemas", "inferred".__eq__),
        "hold tool results that a model simulated": count("workflow", is_simulated),
    }
    return "".join(f" {rows} rows {note}." for note, rows in notes.items() if rows)


def data_card(recipe: Recipe, sft: Makeup, pairs: Makeup, no_target: Counter[str], no_pair: Counter[str]) -> str:
    settings = recipe.build
    rubric = f"on (targets from {settings.min_score}, pairs from a margin of {settings.min_margin})"
    sections = [
        front_matter({"sft": "sft.jsonl", "dpo": "dpo.jsonl"}),
        "# Error-recovery data from Mulligan",
        f"{sft.rows} SFT rows, {sft.recovery} of them just after something went wrong, "
        f"and {pairs.rows} DPO pairs, in the `{recipe.agent.protocol}` protocol. Candidates were {scored_by(recipe)}. "
        f"The rubric was {rubric if settings.use_rubric else 'off'}, and the execution veto "
        f"{'on' if settings.use_veto else 'off'}.{_provisos(sft, pairs)}",
        f"Lengths are in tokens of `{public_name(recipe.model)}`, at most {settings.max_length}; no row is cut. "
        "Each row's `trace` names its episode, faults and candidates, whose scores are in the run's `scores.jsonl`.",
        "## Length",
        _length_bias(pairs),
        "## Make-up",
        _table("Fault in the episode", SFT=sft.by["faults"], DPO=pairs.by["faults"]),
        _table("Natural error in the turn before", SFT=sft.by["natural"], DPO=pairs.by["natural"]),
        _table("Workflow", SFT=sft.by["workflow"], DPO=pairs.by["workflow"]),
        _table(
            "Source",
            SFT=sft.by["completion_source"],
            chosen=pairs.by["chosen_source"],
            rejected=pairs.by["rejected_source"],
        ),
        "## Left out",
        "Candidates that did not become an SFT target, or the rejected side of a pair.",
        _table("Reason", SFT=no_target, DPO=no_pair),
    ]
    return "\n\n".join(sections) + "\n"
