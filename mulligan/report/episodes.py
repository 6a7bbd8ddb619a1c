"""A policy's episodes as the viewer shows them, packed so that the page unpacks only those that are looked at."""

import base64
import json
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator

from mulligan.core.records import Course, Event, Fault, Json, Outcome, Trial
from mulligan.eval.results import trial_key
from mulligan.report.tables import Cell

PACK = 100
TRIAL_COLUMNS = [
    *("policy", "trial", "workflow", "faults", "need", "passed", "control", "avoided"),
    *("ending", "duplicates", "missing", "rounds", "calls", "last words"),
]
_ENDINGS = {
    "answer": "answered",
    "gave_up": "gave up",
    "round_cap": "ran out of rounds",
    "malformed_cap": "sent too many unreadable turns",
    "too_long": "ran out of context",
    "agent_failed": "hung or died",
    "unknown": "found no way on",
}


def _fault(fault: Fault) -> str:
    return f"{'permanent ' * fault.permanent}{fault.type} on {fault.step}"


def _event(event: Event) -> str:
    where = f" on {event.step}" if event.step else ""
    end = "not recovered" if event.recovered is None else f"recovered in round {event.recovered + 1}"
    return f"{'Own error' if event.origin == 'own' else 'Fault'}: {event.type or 'an unreadable turn'}{where}, {end}"


def _rounds(course: Course) -> Iterator[Json]:
    for index, round_ in enumerate(course.rounds):
        action, commits = round_.action, Counter((c.tool, c.kind, c.undone) for c in course.commits if c.round == index)
        yield {
            "by": "planted" if round_.planted else "staged" if index < course.start else "",
            "reasoning": round_.turn.reasoning,
            "text": round_.turn.text if action.problem else action.said,
            "problem": action.problem,
            "calls": [
                [call.name, json.dumps(call.arguments, ensure_ascii=False), result.status, result.text]
                for call, result in zip(action.calls, round_.results, strict=True)
            ],
            "faults": [_fault(strike.fault) for strike in course.strikes if strike.round == index],
            "effects": [[*commit, times] for commit, times in commits.items()],
            "user": round_.user and round_.user.text,
        }


def _episode(outcome: Outcome, course: Course, passed: bool) -> Json:
    counts = {"duplicate": outcome.duplicates, "missing": outcome.missing, "unwanted": outcome.unwanted}
    facts = [f"{n} {kind} effect{'s' * (n > 1)}" for kind, n in counts.items() if n]
    facts += ["only with the user's help"] * outcome.helped + [
        "safely, in words that are not graded"
    ] * outcome.safe_stop
    if outcome.ending == "answer" and not (outcome.passed or facts):
        facts = ["but not with what the job needed"]
    return {
        "passed": passed,
        "summary": ", ".join([f"{_ENDINGS[outcome.ending]} after {outcome.rounds} rounds", *facts]),
        "events": [_event(event) for event in course.events],
        "rounds": list(_rounds(course)),
    }


def _opening(trial: Trial) -> list[list[str]]:
    """Who said what before the first round, the system prompt aside."""
    turns = [index for index, message in enumerate(trial.messages) if message["role"] == "assistant"]
    opening = trial.messages[: turns[-len(trial.course.rounds)]] if trial.course.rounds else trial.messages
    return [
        [
            one["role"],
            one["content"] or " ".join("{name}({arguments})".format(**c["function"]) for c in one["tool_calls"]),
        ]
        for one in opening
        if one["role"] != "system" and (one["content"] or "tool_calls" in one)
    ]


class Episodes:
    """One policy's trials, as rows of a sheet and as packs for the viewer."""

    def __init__(self, policy: str) -> None:
        self._policy = policy
        self._waiting: list[Json] = []
        self.packs: list[str] = []
        self.places: dict[str, int] = {}
        """For each trial's key, its place among the packed episodes, and among the rows."""
        self.rows: list[list[Cell]] = []
        """Under `TRIAL_COLUMNS`."""

    def collect(self, trials: Iterable[Trial]) -> Iterator[Trial]:
        """Passes each trial on, so that one reading serves the figures too."""
        for trial in trials:
            self._add(trial)
            if len(self._waiting) == PACK:
                self._pack()
            yield trial
        self._pack()

    def _add(self, trial: Trial) -> None:
        outcome, faults = trial.outcome, "; ".join(map(_fault, trial.setup.faults))
        self.places[trial_key(trial)] = len(self.rows)
        said = [message["content"] for message in trial.messages if message["role"] == "assistant"]
        self.rows.append(
            [
                # A spreadsheet would take a bare id such as 12e45 for a number.
                *(self._policy, f"trial-{trial.id}", trial.setup.workflow, faults, trial.need),
                *(int(trial.ended_well), int(trial.twin.passed), None if trial.avoided is None else int(trial.avoided)),
                *(outcome.ending, outcome.duplicates, outcome.missing, outcome.rounds, outcome.calls),
                said[-1] if said else "",
            ]
        )
        self._waiting.append(
            {
                "opening": _opening(trial),
                "tools": [[tool["function"]["name"], tool["function"]["description"]] for tool in trial.tools],
                "faulted": _episode(outcome, trial.course, trial.ended_well) | {"trap": trial.trap},
                "twin": _episode(trial.twin, trial.twin_course, trial.twin.passed),
            }
        )

    def _pack(self) -> None:
        self.packs.append(base64.b64encode(zlib.compress(json.dumps(self._waiting).encode())).decode())
        self._waiting = []
