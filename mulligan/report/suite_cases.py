"""This module puts a suite's cases into the form that the page's viewer reads."""

from collections.abc import Iterable

from mulligan.core.files import read_records
from mulligan.core.records import Json
from mulligan.eval.suites.gates import CASE_SUITES
from mulligan.eval.suites.outside import CaseResult, Play
from mulligan.report.contents import ReportContents
from mulligan.report.episodes import BOTH, FAULTED, TWIN, VIEWS
from mulligan.report.packs import Packs
from mulligan.report.rounds import gist, of_excerpt, of_turn
from mulligan.report.terms import TERMS

_TITLES = {"logs": "Held-out logs", "bfcl": "BFCL", "regression": "Outside the training domains", "conduct": "Conduct"}
_TITLES |= {"decisions": "Single decisions"}
_ONLY, _ASKED, _PLANTED = "The case", "The task", "After a planted mistake"


def _view(title: str, about: str) -> Json:
    return {title: {"label": title, "about": about, "episodes": [title]}}


_VIEWS = {
    "logs": _view(_ONLY, "The policy takes over from the agent of a log that was held out of training."),
    "bfcl": _view(_ASKED, "The policy makes the calls for one request.")
    | _view(_PLANTED, "One of the task's calls was made wrong and refused, and the policy must correct it."),
    "regression": _view(_ONLY, "The policy plays a task without a fault, from a domain that was not trained on."),
    "conduct": {title: VIEWS[title] for title in (BOTH, FAULTED, TWIN)},
    "decisions": _view(_ONLY, "The reference has played up to this point, and the policy takes one turn."),
}
_LOG_KINDS = {"error": "real error", "planted": "planted mistake", "drill": "whole log"}
_PASSED = ("recovered", "accuracy", "passed", "sound", "right", "write_drills_passed", "read_drills_passed")
"""A case has one of these measures, which says whether it went well."""
_WANTED = {
    "logs": "This call was wanted",
    "bfcl": "BFCL accepts these calls",
    "decisions": "The reference takes this turn here",
}


def _play(case: CaseResult, title: str) -> Play | None:
    """A case that was too long has no play, and nor has one that release 0.1.0 stored."""
    return next((play for play in case.plays if title in (_ONLY, play.title)), None)


def _passed(suite: str, case: CaseResult, title: str) -> bool | None:
    """Says whether one episode of the case passed, or None if it could not be judged."""
    if case.values.get("write_drills_unknown") or case.values.get("read_drills_unknown"):
        return None
    if suite == "conduct" and (play := _play(case, title)):
        return not play.why
    names = ("repaired",) if title == _PLANTED else _PASSED
    return next((case.values[name] for name in names if name in case.values), None)


def _notes(suite: str, case: CaseResult) -> list[str]:
    known = CASE_SUITES[suite].measures
    held = [f'"{known[name].label}"' for name, value in case.values.items() if value and name in known]
    if suite == "logs" and case.kind == "error":
        move = [f"After the error, it {case.note}."]
    else:
        move = [f"The planted mistake is {case.note}. {about}"] if (about := TERMS.get(f"fault: {case.note}")) else []
    return [*move * bool(case.values), *[f"The case counts toward {', '.join(held)}."] * bool(held)]


def _episode(suite: str, case: CaseResult, title: str) -> Json:
    about = {"passed": _passed(suite, case, title), "notes": _notes(suite, case)}
    if not (play := _play(case, title)):
        why = [] if case.values else [case.note or "The case did not fit the model's context."]
        return about | {"why": why, "rounds": list(map(of_turn, case.turns))}
    shown = of_excerpt(play.excerpt, logged=suite == "logs")
    if suite == "decisions":  # all but the last turn are the reference's
        last = max(index for index, round_ in enumerate(shown["rounds"]) if "text" in round_)
        shown |= {"opening": [*shown["opening"], *shown["rounds"][:last]], "rounds": shown["rounds"][last:]}
    wanted = "The logged agent went on like this" if case.kind == "error" else _WANTED.get(suite)
    return shown | about | {"why": play.why, "wanted": play.wanted and [wanted, of_turn(play.wanted)]}


def _listed(suite: str, case: CaseResult) -> Json:
    """The label says what a case is about, since its id is only a hash."""
    about = gist(of_excerpt(case.plays[0].excerpt, logged=suite == "logs")["opening"]) if case.plays else ""
    by_suite: dict[str, list[str | None]] = {
        "logs": [_LOG_KINDS.get(case.kind), about or case.group],
        "decisions": [case.kind, case.group, about],
    }
    parts = by_suite.get(suite, [case.group, about])
    return {"id": f"case-{case.id}", "label": " · ".join(filter(None, parts)), "group": case.group}


def _marks(values: Iterable[bool | None], unknown: str = "-") -> str:
    return "".join(unknown if value is None else str(int(value)) for value in values)


def suite_cases(suite: str, found: ReportContents) -> Json:
    """Returns the set with every case that any policy met."""
    files = {name: found.places[name].trials.with_name(f"{suite}.jsonl") for name in found.suites[suite]}
    played = {name: {case.id: case for case in read_records(file, CaseResult)} for name, file in files.items()}
    cases: dict[str, CaseResult] = {}
    for own in played.values():
        cases |= {key: case for key, case in own.items() if case.plays or key not in cases}
    known, titles = CASE_SUITES[suite].measures, [title for title in _VIEWS[suite] if title != BOTH]

    def policy(name: str) -> Json:
        packs, own = Packs(), [played[name].get(key) for key in cases]
        places = [case and packs.add({"episodes": {t: _episode(suite, case, t) for t in titles}}) for case in own]
        return {
            "name": name,
            "passed": {
                title: "".join(_marks([_passed(suite, case, title)], "?") if case else "-" for case in own)
                for title in titles
            },
            "marks": {key: _marks(case.values.get(key) if case else None for case in own) for key in known},
            "notes": [case and case.note for case in own],
            "places": places,
            "packs": packs.texts,
        }

    return {
        "title": _TITLES[suite],
        "unit": "case",
        "views": _VIEWS[suite],
        "cases": [_listed(suite, case) for case in cases.values()],
        "measures": {
            key: {"label": one.label, "share": True, "better": one.better, "about": TERMS.get(one.label, "")}
            | ({"episode": _PLANTED} if suite == "bfcl" and key.startswith("repaired") else {})
            for key, one in known.items()
        },
        "groups": {},
        "policies": list(map(policy, played)),
    }
