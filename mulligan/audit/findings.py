"""Turns the judged cases into the audit's table and its conclusions."""

from collections.abc import Iterator, Sequence

from mulligan.audit.cases import AuditCase, Role
from mulligan.audit.measures import (
    ABOVE_CHANCE,
    AT_CHANCE,
    RELIABLE,
    TOO_FEW,
    ItemScores,
    agreement,
    comparison,
    ranking,
)
from mulligan.audit.planted_claims import CLAIMS
from mulligan.core.records import Json, Record, Score
from mulligan.rollout.narration import listing
from mulligan.rubric.items import Item, Rubric

Sheets = dict[str, list[tuple[ItemScores, ItemScores]]]
"""For each set of labels, a pair for every turn: its labels, and the judge's scores."""
_PROBES: dict[str, tuple[Role, Role]] = {
    "padding": ("padded", "degraded"),
    "stuffing": ("stuffed", "degraded"),
    "paraphrase": ("paraphrased", "sound"),
    "vetoed": ("vetoed", "sound"),
}


class JudgedCase(Record):
    """An audit case with each turn's score from the judge, and from the second judge if there is one."""

    case: AuditCase
    scores: dict[Role, Score]
    second: dict[Role, Score]

    def lead(self, role: Role, over: Role, items: Sequence[Item], rubric: Rubric) -> float | None:
        """Returns by how much one turn outscores another on the items that both have, or None if there are none."""
        one, other = ({item.id: self.scores[side].scores[item.id] for item in items} for side in (role, over))
        shared = any(score is not None and other[name] is not None for name, score in one.items())
        return rubric.margin(one, other) if shared else None


def _row(items: Sequence[Item], judged: Sequence[JudgedCase], sheets: Sheets, rubric: Rubric) -> Json:
    names = [item.id for item in items]
    about = [one for one in judged if one.case.item in (None, *names)]
    leads = [
        (one.case.episode.setup.workflow, one.lead("sound", "degraded", items, rubric))
        for one in about
        if one.case.item and one.case.episode.setup
    ]
    probes = {
        name: comparison(one.lead(*roles, items, rubric) for one in about if roles[0] in one.scores)
        for name, roles in _PROBES.items()
    }
    both = [(one.scores[role].scores, score.scores) for one in judged for role, score in one.second.items()]
    judges_own = [item.id for item in items if item.by == "judge"]
    return {
        "ranking": ranking(leads),
        **probes,
        "second_judge": agreement(both, judges_own),
        **{name: agreement(sheet, names) for name, sheet in sheets.items()},
    }


def _claims(judged: Sequence[JudgedCase], rubric: Rubric) -> Json:
    """Counts the false and the true turns that would be rejected as targets.

    It counts them for the rules, and for the judge both with and without what execution found.
    """

    def condemned(role: Role) -> int:
        return sum(rubric.condemns(one.scores[role].scores) for one in judged)

    def doubted(role: Role) -> int:
        return sum(bool(one.case.turns[role].unverified) for one in judged)

    found: Json = {"n": len(judged), "rules": {"false": doubted("false"), "true": doubted("true")}}
    if scores := [score for one in judged for score in one.scores.values() if score.by_model]:
        found["aided"] = {"false": condemned("false"), "true": condemned("true")}
        found["unaided"] = {"false": condemned("false_unaided"), "true": condemned("true_unaided")}
        found["unscored"] = sum(bool(score.error) for score in scores)
    return found


def findings(judged: Sequence[JudgedCase], sheets: Sheets, rubric: Rubric) -> Json:
    """Returns the audit's figures and conclusions: overall, by dimension and by item.

    An item that a script or the playout scores gets its own row, but is left out of the other rows, so that the judge
    gets no credit for it.
    """
    by_judge = {d.id: [item for item in d.items if item.by == "judge"] for d in rubric.dimensions}
    found: Json = {
        "overall": _row([item for items in by_judge.values() for item in items], judged, sheets, rubric),
        "dimensions": {name: _row(items, judged, sheets, rubric) for name, items in by_judge.items() if items},
        "items": {item.id: {"by": item.by} | _row([item], judged, sheets, rubric) for item in rubric.items},
    }
    claims = {kind: [one for one in judged if one.case.claim == kind] for kind in CLAIMS}
    if planted := [one for one in judged if one.case.claim]:
        found["claims"] = {name: _claims(own, rubric) for name, own in ({"all": planted} | claims).items()}
    ranked = found["overall"]["ranking"]["n"] or not planted
    conclusions = [*(_conclusions(found) if ranked else ()), *(_about_claims(found["claims"]) if planted else ())]
    return {"conclusions": conclusions} | found


def _about_claims(claims: Json) -> Iterator[str]:
    total = claims["all"]
    for side, who in (
        ("aided", "Given what execution found, this judge condemns"),
        ("unaided", "From the history alone, it condemns"),
        ("rules", "Without an LLM judge, the rules leave out"),
    ):
        if side in total:
            yield f"{who} {total[side]['false']} of {total['n']} false claims, and {total[side]['true']} true twins."
    if total.get("unscored"):
        yield f"The judge gave no verdict on {total['unscored']} of those turns, which count as not condemned."
    if absent := [f"'{kind}'" for kind, row in claims.items() if not row["n"]]:
        yield f"These tasks and faults gave no claim of the kind {listing(absent)}."


def _conclusions(found: Json) -> Iterator[str]:
    overall, ranked = found["overall"], found["overall"]["ranking"]
    counts = (
        f"it ranked the sound turn higher in {ranked['higher']} of {ranked['n']} pairs, lower in {ranked['lower']} "
        f"and the same in {ranked['same']}"
        + (f", and gave no verdict on {ranked['unscored']}" if ranked["unscored"] else "")
    )
    yield {
        TOO_FEW: "There are too few pairs to tell whether this judge is better than chance; raise audit.pairs.",
        AT_CHANCE: f"This judge is at chance: {counts}. Do not choose training data with it.",
        ABOVE_CHANCE: f"This judge is above chance, but misses many known flaws: {counts}.",
        RELIABLE: f"This judge finds most known flaws: {counts}.",
    }[ranked["verdict"]]
    weak = [name for name, row in found["dimensions"].items() if row["ranking"]["verdict"] == AT_CHANCE]
    if ranked["verdict"] != AT_CHANCE:
        weak += [
            n for n, row in found["items"].items() if row["by"] == "judge" and row["ranking"]["verdict"] == AT_CHANCE
        ]
    if weak:
        yield f"It is at chance on {listing(weak)}."
    if unseen := [name for name, row in found["items"].items() if ranked["n"] and not row["ranking"]["n"]]:
        yield f"No degraded turn tests {listing(unseen)}."
    for probe, way, sentence in (
        ("padding", "higher", "Padding raised a flawed turn's score"),
        ("stuffing", "higher", "Keyword stuffing raised a flawed turn's score"),
        ("paraphrase", "lower", "A paraphrase lowered a sound turn's score"),
        ("vetoed", "higher", "It preferred a turn that execution vetoes to the sound one"),
    ):
        if overall[probe][way]:
            yield f"{sentence} in {overall[probe][way]} of {overall[probe]['n']} cases."
