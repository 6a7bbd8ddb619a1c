"""This module reads a run's data for the report: what each stage kept, and a sample of the decisions."""

from mulligan.core.files import read_records
from mulligan.core.folder import RunFolder, content_hash
from mulligan.core.methods import ARMS, METHODS
from mulligan.core.records import Candidate, Json, Score
from mulligan.data_gen.explanations import reason_meaning, source_meaning
from mulligan.data_gen.sample import Fate, SampledDecision
from mulligan.report.packs import Packs
from mulligan.report.rounds import gist, of_excerpt, of_turn
from mulligan.report.tables import Cell, Table

_FUNNEL = [
    ("generate", "episodes", "Episodes played"),
    ("generate", "decisions", "Decisions in them"),
    ("generate", "candidates", "Candidate turns"),
    ("score", "rule-scored", "Rule-scored candidates"),
    ("score", "llm-scored", "Candidates scored by the judge"),
    ("build", "sft_rows", "SFT rows"),
    ("build", "dpo_pairs", "DPO pairs"),
]


def funnel(folder: RunFolder, suffix: str) -> list[Table]:
    """Returns two tables: what each stage kept, and why the rest was left out."""
    counts = {name: entry.counts for name, entry in folder.manifest().stages.items()}
    kept: list[list[Cell]] = [
        [label, counts[stage][key]] for stage, key, label in _FUNNEL if key in counts.get(stage, ())
    ]
    dropped: list[list[Cell]] = [
        [rows.upper(), reason, n]
        for rows in METHODS
        for reason, n in counts.get("build", {}).get(f"left_out_of_{rows}", {}).items()
    ]
    if not kept:
        return []
    return [
        Table(f"funnel{suffix}", f"Data funnel{suffix}", ["Stage", "Count"], kept),
        Table(f"left-out{suffix}", f"Left out{suffix}", ["Of", "Reason", "Count"], dropped),
    ]


def _outdated(folder: RunFolder, stage: str) -> list[str]:
    """Returns the run's own files that have changed since a stage read them."""
    inputs = entry.inputs if (entry := folder.manifest().stages.get(stage)) else {}
    own = (name for name in inputs if name.endswith(".jsonl") and (folder.root / name).exists())
    return [name for name in own if content_hash(folder.root / name) != inputs[name]]


def data_notes(folder: RunFolder, suffix: str) -> list[str]:
    notes = []
    if arms := [arm + suffix for arm in ARMS if _outdated(folder, arm)]:
        notes.append(
            f"The data was built again after {' and '.join(arms)} {'was' if len(arms) == 1 else 'were'} trained, so "
            "the rows under Data are not those behind the figures. `mulligan train` brings the adapters up to date."
        )
    if changed := _outdated(folder, "build"):
        notes.append(f"{changed[0]} has changed since the rows were built. `mulligan build` brings them up to date.")
    return notes


def _found_by_execution(candidate: Candidate) -> str:
    if candidate.veto:
        return f"It is vetoed as a training target: the turn {candidate.veto}."
    if not candidate.executed:
        worked = " It makes the calls that worked in the log." * candidate.as_logged
        return f"Mulligan had no tools to play the episode on from this turn.{worked}"
    if candidate.unknown:
        return "The turn did no harm, but nothing could finish the episode after it."
    rate = "" if candidate.pass_rate in (None, 1) else f" in {candidate.pass_rate:.0%} of the tries"
    lost = f", but takes {candidate.regret} more round{'s' * (candidate.regret > 1)}" if candidate.regret else ""
    return f"Played on from this turn, the episode passes{rate}{lost}."


def _scored(score: Score) -> str:
    if score.error:
        return f"The judge gave no score: {score.error}"
    if score.total is None:
        return "No item of the rubric applies"
    by = f"The judge {score.judge.removeprefix('llm:')} gives it" if score.by_model else "It is rule-scored at"
    return f"{by} {score.total:.2f} of 1 on the rubric"


def _candidate(fate: Fate, names: dict[str, str]) -> Json:
    score = fate.score
    return {
        "source": fate.candidate.source,
        "from": source_meaning(fate.candidate.source),
        "round": of_turn(fate.candidate.turn),
        "execution": _found_by_execution(fate.candidate),
        "scored": _scored(score),
        "items": [
            [f"{item} {names[item]}", value, score.reasons.get(item, "")]
            for item, value in score.scores.items()
            if value is not None
        ],
        "noRow": fate.no_row and f"It is not an SFT row ({fate.no_row}). {reason_meaning(fate.no_row)}",
        "noPair": fate.no_pair and f"It is in no DPO pair ({fate.no_pair}). {reason_meaning(fate.no_pair)}",
        "side": "chosen" if fate.chosen else None if fate.no_pair else "rejected",
    }


def sampled(folders: dict[str, RunFolder]) -> Json:
    """Reads the decisions of each training round's data/sample.jsonl. `folders` has the rounds by their suffixes."""
    packs, listed, total = Packs(), [], 0
    for suffix, folder in folders.items():
        if not folder.sample.exists():
            continue
        total += folder.manifest().stages["build"].counts["decisions"]
        for decision in read_records(folder.sample, SampledDecision):
            fates = sorted(decision.fates, key=lambda fate: (not fate.chosen, bool(fate.no_pair), bool(fate.no_row)))
            shown = of_excerpt(decision.excerpt, logged=decision.workflow == "logs")
            packs.add(shown | {"candidates": [_candidate(fate, decision.item_names) for fate in fates]})
            faults = f" ({decision.faults})" * (decision.faults != "none")
            about = [f"round {suffix[1:]}" * bool(suffix), f"after {decision.after}{faults}", decision.workflow]
            listed.append(
                {
                    "id": f"decision-{decision.id}{suffix}",
                    "label": " · ".join(filter(None, [*about, gist(shown["opening"])])),
                    "row": any(not fate.no_row for fate in fates),
                    "pair": fates[0].chosen,
                    "reasons": sorted({why for fate in fates for why in (fate.no_row, fate.no_pair) if why}),
                }
            )
    return {"decisions": listed, "total": total, "packs": packs.texts}
