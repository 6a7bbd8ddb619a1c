"""The data card: what the rows are, where they came from, and what was left out."""

from collections import Counter
from collections.abc import Iterable, Sequence

from mulligan.core.recipe import Recipe
from mulligan.data_gen.rows import DpoRow, Row, SftRow

_FRONT_MATTER = """\
---
configs:
  - config_name: sft
    data_files: sft.jsonl
  - config_name: dpo
    data_files: dpo.jsonl
---"""


def _table(heading: str, **columns: Counter[str]) -> str:
    names = sorted(set().union(*columns.values()))
    lines = [f"| {heading} | {' | '.join(columns)} |", "|---|" + "--:|" * len(columns)]
    for name in names:
        label = " ".join(name.split()).replace("|", r"\|").replace("<", "&lt;")  # imported tags are anyone's text
        lines.append(f"| {label} | {' | '.join(str(column[name]) for column in columns.values())} |")
    return "\n".join(lines)


def _by(rows: Iterable[Row], field: str) -> Counter[str]:
    return Counter(part for row in rows for part in row.trace[field].split("+"))


def _length_bias(pairs: Sequence[DpoRow]) -> str:
    if not pairs:
        return "There are no pairs."
    gaps = [row.trace["chosen_tokens"] - row.trace["rejected_tokens"] for row in pairs]
    longer, shorter = sum(gap > 0 for gap in gaps) / len(gaps), sum(gap < 0 for gap in gaps) / len(gaps)
    return (
        f"Picking the longer side finds `chosen` in {longer:.0%} of pairs, and picking the shorter in {shorter:.0%}. "
        "The further either is above 50%, the more of the preference a model can learn from length alone."
    )


def data_card(
    recipe: Recipe, sft: Sequence[SftRow], pairs: Sequence[DpoRow], no_target: Counter[str], no_pair: Counter[str]
) -> str:
    judge, settings = recipe.score.judge, recipe.build
    scored = "rule-scored, with no judge model" if judge.name == "rules" else f"scored by the model `{judge.name}`"
    unexecuted = sum(not row.trace["executed"] for row in [*sft, *pairs])
    rubric = f"on (targets from {settings.min_score}, pairs from a margin of {settings.min_margin})"
    sections = [
        _FRONT_MATTER,
        "# Error-recovery data from Mulligan",
        f"{len(sft)} SFT rows, {sum(row.trace['recovery'] for row in sft)} of them just after something went wrong, "
        f"and {len(pairs)} DPO pairs, in the `{recipe.agent.protocol}` protocol. Candidates were {scored}. "
        f"The rubric was {rubric if settings.use_rubric else 'off'}, and the execution veto "
        f"{'on' if settings.use_veto else 'off'}. {unexecuted} rows are of imported episodes, and so unexecuted.",
        f"Lengths are in tokens of `{recipe.model}`, at most {settings.max_length}; no row is cut. "
        "Each row's `trace` names its episode, faults and candidates, whose item scores are in `../scores.jsonl`.",
        "## Length",
        _length_bias(pairs),
        "## Make-up",
        _table("Fault in the episode", SFT=_by(sft, "faults"), DPO=_by(pairs, "faults")),
        _table("Natural error in the turn before", SFT=_by(sft, "natural"), DPO=_by(pairs, "natural")),
        _table("Workflow", SFT=_by(sft, "workflow"), DPO=_by(pairs, "workflow")),
        _table(
            "Source",
            SFT=_by(sft, "completion_source"),
            chosen=_by(pairs, "chosen_source"),
            rejected=_by(pairs, "rejected_source"),
        ),
        "## Left out",
        "Candidates that did not become an SFT target, or the rejected side of a pair.",
        _table("Reason", SFT=no_target, DPO=no_pair),
    ]
    return "\n\n".join(sections) + "\n"
