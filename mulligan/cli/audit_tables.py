"""Prints an audit's findings as terminal tables."""

from mulligan.cli.tables import show, terminal_table
from mulligan.core.records import Json

_PROBES = {
    "padding": ("Padding raises", "higher"),
    "stuffing": ("Stuffing raises", "higher"),
    "paraphrase": ("Paraphrase lowers", "lower"),
    "vetoed": ("Prefers vetoed", "higher"),
}
_SIDES = {"aided": "Judge with execution", "unaided": "Judge without", "rules": "Rules alone"}


def _share(found: Json, way: str) -> str:
    return f"{found[way]}/{found['n']}" if found["n"] else "-"


def _agreement(title: str, rows: Json, key: str) -> list[object]:
    table = terminal_table("", "Scores", "Exact match", "MAE", "Weighted kappa")
    for name, row in rows.items():
        if found := row.get(key):
            kappa = "-" if found["kappa"] is None else f"{found['kappa']:.2f}"
            table.add_row(name, str(found["n"]), f"{found['exact']:.2f}", f"{found['mae']:.2f}", kappa)
    return ["", title, table] if table.rows else []


def _against_execution(found: Json) -> list[object]:
    from mulligan.audit.calibration import OUTCOMES

    table = terminal_table("", *(outcome.capitalize() for outcome in OUTCOMES), "Agrees with execution")
    for name, side in (("This judge", found["judge"]), ("The labels", found["labels"])):
        share = "-" if side["agreement"] is None else f"{side['agreement']:.0%}"
        table.add_row(name, *(_share(side[outcome], "passed") for outcome in OUTCOMES), share)
    twice = found["labelled_twice"]
    ceiling = [f"Given a second time, {twice['exact']:.0%} of {twice['n']} labels were the same."] if twice else []
    return ["", "The calibration turns that would clear the rubric, by what execution found", table, *ceiling]


def _claims(claims: Json) -> list[object]:
    sides = {side: heading for side, heading in _SIDES.items() if side in claims["all"]}
    table = terminal_table("", "Cases", *sides.values())
    for kind, row in claims.items():
        counts = (f"{row[side]['false']} | {row[side]['true']}" if row["n"] else "-" for side in sides)
        table.add_row(kind.capitalize(), str(row["n"]), *counts, end_section=kind == "all")
    return ["", "Planted claims that would be no target: false ones | their true twins", table]


def _show_ranking(found: Json, rows: Json) -> None:
    ranks = terminal_table("", "Higher", "Same", "Lower", "Unscored", "Higher, % [95% CI]", "Verdict")
    probes = terminal_table("", *(heading for heading, _ in _PROBES.values()))
    for name, row in rows.items():
        ranked, by, last = row["ranking"], row.get("by", "judge"), name == list(found["dimensions"] or [""])[-1]
        share = [f"{100 * (ranked['share'][key] or 0):.0f}" for key in ("value", "low", "high")]
        counts = [str(ranked[way]) for way in ("higher", "same", "lower", "unscored")]
        verdict = ranked["verdict"] if by == "judge" else f"by the {by}"
        ranks.add_row(name, *counts, "{} [{},{}]".format(*share) if ranked["n"] else "-", verdict, end_section=last)
        if by == "judge":
            probes.add_row(name, *(_share(row[probe], way) for probe, (_, way) in _PROBES.items()), end_section=last)
    show(f"How {found['judge']} scores a sound turn against one degraded in a known way", ranks)
    show("", "What else moves its scores", probes)


def show_audit(found: Json) -> None:
    rows = {"All": found["overall"], **found["dimensions"], **found["items"]}
    if found["overall"]["ranking"]["n"] or found["overall"]["vetoed"]["n"]:
        _show_ranking(found, rows)
    show(*(_claims(found["claims"]) if "claims" in found else []))
    show(*_agreement(f"Agreement with {found['second_judge']}", rows, "second_judge"))
    show(*_agreement("Agreement with the label sheet", rows, "labels"))
    show(*_agreement("Agreement with the calibration set, which is model-labelled", rows, "calibration"))
    show(*(_against_execution(found["calibration"]) if found.get("calibration") else []))
    show("", *found["conclusions"])
