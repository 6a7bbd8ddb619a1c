"""This module writes the data card, which says what the rows are, where they came from, and what was left out."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from mulligan.core.recipe import Recipe
from mulligan.core.records import is_simulated
from mulligan.data_gen.explanations import reason_meaning, source_meaning
from mulligan.data_gen.situations import MEANINGS, NEEDS, UNLABELLED
from mulligan.data_gen.tally import Makeup, Tally
from mulligan.data_gen.traces import REAL_ERROR
from mulligan.models.row_format import BYTES_A_TOKEN
from mulligan.rubric.structure import BY_EXECUTION, STRUCTURE_ONLY


def front_matter(files: dict[str, str]) -> str:
    """Returns the YAML header that tells `datasets` and the Hub which file holds each of the folder's datasets."""
    configs = "".join(f"  - config_name: {name}\n    data_files: {file}\n" for name, file in files.items())
    return f"---\nconfigs:\n{configs}---"


def _text(value: object) -> str:
    """Escapes Markdown, since imported tags and a model's words can hold anything."""
    return re.sub(r"[|\\`*\[\]]", r"\\\g<0>", " ".join(str(value).split())).replace("<", "&lt;")


def _grid(headings: Sequence[str], rows: Sequence[Sequence[object]], *, explained: bool = False) -> str:
    """Returns a Markdown table with a column of names, then figures, and a last column of text if it is `explained`."""
    head = [f"| {' | '.join(headings)} |", "|---|" + "--:|" * (len(headings) - 1 - explained) + "---|" * explained]
    return "\n".join([*head, *(f"| {' | '.join(map(_text, row))} |" for row in rows)])


def _table(heading: str, columns: dict[str, Counter[str]], meaning: Callable[[str], str] | None = None) -> str:
    names = sorted(set().union(*columns.values()))
    rows = [
        [name, *(column[name] for column in columns.values()), *([meaning(name)] if meaning else [])] for name in names
    ]
    return _grid([heading, *columns, *["What that means"] * bool(meaning)], rows, explained=bool(meaning))


def _rows_and_pairs(tally: Tally, field: str) -> dict[str, Counter[str]]:
    return {"SFT rows": tally.sft.by[field], "DPO pairs": tally.dpo.by[field]}


def public_name(model: str) -> str:
    """Returns a model's name without its local path, since the card may be published."""
    return Path(model).name if Path(model).is_absolute() else model


def scored_by(recipe: Recipe) -> str:
    judge = recipe.score.judge.name
    return "rule-scored, with no judge model" if judge == "rules" else f"scored by the model `{public_name(judge)}`"


def _lengths(recipe: Recipe) -> str:
    most = f"A row has at most {recipe.build.max_length}, and a longer one is left out rather than cut."
    if recipe.has_weights:
        return f"Lengths are in tokens of `{public_name(recipe.model_name)}`. {most}"
    return (
        f"No tokenizer was at hand, so lengths are estimated as a token for every {BYTES_A_TOKEN} bytes of a row's "
        f"JSON. {most} No chat template has checked the rows for its control tokens or for calls that it "
        "cannot write."
    )


def _length_bias(pairs: Makeup) -> str:
    if not pairs.rows:
        return "There are no pairs."
    longer, shorter = pairs.longer_chosen / pairs.rows, pairs.shorter_chosen / pairs.rows
    return (
        f"Picking the longer side finds `chosen` in {longer:.0%} of pairs, and picking the shorter in {shorter:.0%}. "
        "The further either is above 50%, the more of the preference a model can learn from length alone."
    )


def _provisos(sft: Makeup, pairs: Makeup) -> list[str]:
    def count(field: str, holds: Callable[[str], bool]) -> int:
        return sum(n for rows in (sft, pairs) for value, n in rows.by[field].items() if holds(value))

    notes = {
        "come from imported episodes, so their turns could not be played out": sft.unexecuted + pairs.unexecuted,
        "come from logs, where the rules score only legality, statuses and form": count("judge", STRUCTURE_ONLY.__eq__),
        "were scored only on what playing them out showed": count("judge", BY_EXECUTION.__eq__),
        "show tool schemas that were inferred from logged calls": count("schemas", "inferred".__eq__),
        "hold tool results that a model simulated": count("workflow", is_simulated),
    }
    return [f"{rows} of the rows and pairs {note}." for note, rows in notes.items() if rows]


def _summary(recipe: Recipe, tally: Tally) -> list[str]:
    settings, sft, pairs = recipe.build, tally.sft, tally.dpo
    rubric = (
        f"A target needs a rubric score of at least {settings.min_score}. Where scores decide a pair, the chosen turn "
        f"must lead by {settings.min_margin}."
        if settings.use_rubric
        else "The rubric's scores were not used."
    )
    veto = "was never a target." if settings.use_veto else "could be a target, since build.use_veto was off."
    mixed = (
        f"The SFT file also has {tally.mixed_in} rows of `{Path(settings.mix_file or '').name}`, which are "
        f"{tally.mixed_in / max(tally.mixed_in + sft.rows, 1):.0%} of it. They are not scored, and are in no table "
        "below."
    )
    facts = [
        f"Candidates were {scored_by(recipe)}. {rubric}",
        f"A candidate that was found to fail the task or repeat a write {veto}",
        *_provisos(sft, pairs),
        *[mixed] * bool(tally.mixed_in),
        f"The recipe had `agent.protocol: {recipe.agent.protocol}` and `generate.voice: {recipe.generate.voice}`.",
        _lengths(recipe),
        "Each row's `trace` names its episode, faults and candidates, whose scores are in the run's `scores.jsonl`.",
    ]
    return [
        f"This data teaches a model that calls tools to recover from errors. It has {sft.rows} SFT rows and "
        f"{pairs.rows} DPO pairs. In {sft.recovery} of the rows, something has just gone wrong.",
        "A **decision** is a point at which the agent takes a turn. Several **candidate** turns were gathered at each. "
        "The best right one is the **target** of an SFT row, and a DPO pair sets it against a worse one.",
        "\n".join(f"- {fact}" for fact in facts),
    ]


def why_no_rows(tally: Tally) -> dict[str, str]:
    """Says what it would take to get an SFT row of each situation that has none."""
    unfit = "no candidate was good enough to be a target. Set generate.teacher and score.judge to models to get more"
    return {
        name: unfit if tally.situations[name] else needs
        for name, needs in NEEDS.items()
        if not tally.sft.by["situation"][name] and not tally.situations[UNLABELLED]
    }


def _situations(tally: Tally) -> list[str]:
    sft, pairs = tally.sft, tally.dpo
    earlier = {UNLABELLED: "It follows trouble, in a run that an earlier release generated"}
    rows = [
        [
            *(f"{name}: {meaning}", tally.situations[name], sft.by["situation"][name]),
            *(f"{sft.by['situation'][name] / max(sft.rows, 1):.0%}", pairs.by["situation"][name], pairs.traps[name]),
        ]
        for name, meaning in [*MEANINGS.items(), *(earlier.items() if tally.situations[UNLABELLED] else ())]
    ]
    return [
        "A situation is the kind of choice that a decision asks for. Its trap is the typical wrong turn there, such as "
        "sending a write again without a check. A model is unlikely to learn a situation that has few rows.",
        _grid(
            ["Situation", "Decisions", "SFT rows", "Share of SFT rows", "DPO pairs", "Pairs that reject the trap"], rows
        ),
        f"{sft.parallel} of the {sft.wording[True].turns} targets with calls make several calls in parallel. "
        f"{sft.renamed} rows and {pairs.renamed} pairs come from copies of their tasks with other tool names, ids and "
        "error texts.",
        *(f"There is no row of `{name}`: {why}." for name, why in why_no_rows(tally).items()),
    ]


def _against_itself(pairs: Makeup) -> list[str]:
    found = pairs.against_itself
    rows = [
        [name, found[recovery, True], found[recovery, False]]
        for name, recovery in (("After an error", True), ("Elsewhere", False))
    ]
    return [
        f"{sum(found.values())} of the {pairs.rows} pairs are two of the student's own turns with different outcomes. "
        "The student is the model that is being trained. Such pairs correct mistakes that it really makes. A turn "
        "is aided if it was taken with a private hint, or in the same episode without the fault.",
        _grid(["Place of the decision", "Pairs with both turns unaided", "Pairs with an aided turn"], rows),
    ]


def _variety(sft: Makeup) -> list[str]:
    rows = []
    for name, has_calls in (("With calls", True), ("Without calls", False)):
        words = sft.wording[has_calls]
        openings = [f"{text} ({count / words.worded:.0%})" for text, count in words.openings.most_common(1)]
        rows.append([name, words.turns, words.worded, len(words.texts), *(openings or ["-"])])
    return [
        "A model learns a stock phrase as readily as a skill. If one opening is in most turns, name a stronger model "
        "as generate.teacher. Here X stands for any number, id or name of a tool.",
        _grid(["SFT targets", "Turns", "Turns with text", "Distinct texts", "Commonest opening"], rows),
    ]


def _sources(tally: Tally) -> list[str]:
    by_trouble = {"Decisions": tally.decisions, "Decisions with a target": tally.with_target}
    by_source = {
        "SFT targets": tally.sft.by["completion_source"],
        "Chosen turns": tally.dpo.by["chosen_source"],
        "Rejected turns": tally.dpo.by["rejected_source"],
    }
    return [
        _table("The decision follows", by_trouble | _rows_and_pairs(tally, "after")),
        _table("Source of the turn", by_source, source_meaning),
        *_against_itself(tally.dpo),
    ]


def _left_out(tally: Tally) -> list[str]:
    counts = {"Candidates left out of SFT": tally.no_target, "Candidates left out of DPO": tally.no_pair}
    said = [
        "Most candidates are left out, since a decision gives only one SFT row and a few pairs. This table counts "
        "those that did not become a target, and those that did not become the rejected side of a pair.",
        _table("Reason", counts, reason_meaning),
    ]
    if unused := tally.why_none[REAL_ERROR]:
        said.append("Some real errors in the logs gave no target. These are the reasons for their candidates.")
        said.append(_table("Reason", {"Candidates": unused}, reason_meaning))
    return said


def data_card(recipe: Recipe, tally: Tally) -> str:
    """Returns the text of data/README.md."""
    sections = [
        front_matter({"sft": "sft.jsonl", "dpo": "dpo.jsonl"}),
        "# Error-recovery data from Mulligan",
        *_summary(recipe, tally),
        "## Situations",
        *_situations(tally),
        "## Where the rows came from",
        *_sources(tally),
        "## Wording",
        *_variety(tally.sft),
        "## Length",
        _length_bias(tally.dpo),
        "## Faults and workflows",
        "A row counts under every fault of its episode, even if its own turn comes before that fault.",
        _table("Fault in the episode", _rows_and_pairs(tally, "faults")),
        "Some decisions follow an error that was not injected: the agent's own mistake, or a real error in a log.",
        _table("Natural error in the turn before", _rows_and_pairs(tally, "natural")),
        "A workflow is one kind of task.",
        _table("Workflow", _rows_and_pairs(tally, "workflow")),
        "## What was left out",
        *_left_out(tally),
    ]
    return "\n\n".join(sections) + "\n"
