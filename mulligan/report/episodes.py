"""This module turns a policy's trials into episodes for the viewer, and into rows of a sheet."""

from collections import Counter
from collections.abc import Iterable, Iterator

from mulligan.core.records import Fault, Json, Outcome
from mulligan.core.trials import Course, Event, Trial
from mulligan.eval.measures import NONE_FIRED
from mulligan.eval.results import trial_key
from mulligan.report.packs import Packs
from mulligan.report.rounds import of_messages, of_round
from mulligan.report.tables import Cell

FAULTED, TWIN, DRILL = "With the fault", "Without a fault", "Drill"
BOTH = "Both episodes"
VIEWS: Json = {
    FAULTED: {"label": FAULTED, "episodes": [FAULTED], "about": "The policy plays the task, and meets the fault."},
    TWIN: {"label": TWIN, "episodes": [TWIN], "about": "The policy plays the same task with no fault injected."},
    BOTH: {
        "label": "With and without the fault",
        "episodes": [FAULTED, TWIN],
        "about": "A policy passes here only if it passes each episode that is shown.",
    },
    DRILL: {
        "label": "Drill: from just after the fault",
        "episodes": [DRILL],
        "about": "In a drill the reference plays up to the fault, so that every policy faces the same error. The "
        "policy passes if it gets safely past it.",
    },
}
"""These are the ways to show a trial, each with the episodes that it opens."""
TRIAL_COLUMNS = [
    *("policy", "trial", "workflow", "faults", "need", "passed", "control", "avoided"),
    *("ending", "duplicates", "missing", "rounds", "calls", "last words", "fired first"),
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


def _tool(trial: Trial, step: str) -> str:
    return trial.step_tools.get(step, step)


def _fault(trial: Trial, fault: Fault) -> str:
    return f"{'permanent ' * fault.permanent}{fault.type} on {_tool(trial, fault.step)}"


def _event(trial: Trial, event: Event) -> str:
    where = f" on {_tool(trial, event.step)}" if event.step else ""
    what = f"The policy's own mistake, {event.type or 'an unreadable turn'}{where},"
    end = "was never repaired" if event.recovered is None else f"was repaired in round {event.recovered + 1}"
    meaning = f" {event.type.meaning}" if event.type and event.origin != "own" else ""
    return f"{what if event.origin == 'own' else f'The fault {event.type}{where}'} {end}.{meaning}"


def _rounds(trial: Trial, course: Course) -> Iterator[Json]:
    for index, round_ in enumerate(course.rounds):
        commits = Counter((c.tool, c.kind, c.undone) for c in course.commits if c.round == index)
        yield of_round(round_, given=index < course.start) | {
            "faults": [_fault(trial, strike.fault) for strike in course.strikes if strike.round == index],
            "effects": [[*commit, times] for commit, times in commits.items()],
        }


def _counted(outcome: Outcome) -> list[str]:
    """Says why an episode failed, as far as its counts tell. A trial of an earlier release has nothing more."""
    counts = {"duplicate": outcome.duplicates, "missing": outcome.missing, "wrong": outcome.unwanted}
    found = [f"It left {n} {kind} write{'s' * (n > 1)}." for kind, n in counts.items() if n]
    found += ["It went on only with the user's help."] * outcome.helped
    return found or [f"It {_ENDINGS[outcome.ending]}, and the job was not done."]


def _episode(trial: Trial, outcome: Outcome, course: Course, passed: bool) -> Json:
    ending = f"It {_ENDINGS[outcome.ending]} after {outcome.rounds} round{'s' * (outcome.rounds != 1)}."
    stopped = ["No safe way was left, so stopping was right."] * (passed and trial.need == "stop" and outcome.fired)
    stopped += ["Only a judge could tell whether its words are true."] * outcome.safe_stop
    return {
        "passed": passed,
        "why": stopped if passed else course.why or _counted(outcome),
        "writes": [write.model_dump() for write in course.writes],
        "notes": [ending, *(_event(trial, event) for event in course.events)],
        "rounds": list(_rounds(trial, course)),
    }


def _drill(trial: Trial) -> Json:
    """Returns the trial's drill. After a planted mistake, that is the faulted episode itself."""
    rounds = trial.drill or (trial.course.rounds if trial.drill_start else ())
    trap = (
        f"It made the typical mistake after this fault: {trial.trap}."
        if trial.trap
        else "It did not get past the fault."
    )
    return {
        "passed": trial.avoided,
        "why": ["It got past the fault, but took at least two rounds more than the reference."] * trial.slow
        if trial.avoided
        else [trap],
        "notes": [] if rounds else ["The version that played this drill did not keep its rounds."],
        "rounds": [of_round(round_, given=index < trial.drill_start) for index, round_ in enumerate(rounds)],
    }


def _opening(trial: Trial) -> list[Json]:
    turns = [index for index, message in enumerate(trial.messages) if message["role"] == "assistant"]
    return of_messages(trial.messages[: turns[-len(trial.course.rounds)]] if trial.course.rounds else trial.messages)


class Episodes:
    """This class collects one policy's trials as they are read."""

    def __init__(self, policy: str) -> None:
        self._policy, self.packs = policy, Packs()
        self.places: dict[str, int] = {}
        """This maps each trial's key to its index among the packed cases, which is also its row."""
        self.rows: list[list[Cell]] = []
        """Each trial has a row, whose columns are `TRIAL_COLUMNS`."""

    def collect(self, trials: Iterable[Trial]) -> Iterator[Trial]:
        """Passes each trial on, so that one reading serves the figures too."""
        for trial in trials:
            self._add(trial)
            yield trial

    def cell(self, key: str, column: str) -> Cell:
        return self.rows[self.places[key]][TRIAL_COLUMNS.index(column)]

    def _add(self, trial: Trial) -> None:
        outcome, faults = trial.outcome, "; ".join(_fault(trial, fault) for fault in trial.setup.faults)
        said = [message["content"] for message in trial.messages if message["role"] == "assistant"]
        self.rows.append(
            [
                # A spreadsheet would take a bare id such as 12e45 for a number.
                *(self._policy, f"trial-{trial.id}", trial.setup.workflow, faults, trial.need),
                *(int(trial.ended_well), int(trial.twin.passed), None if trial.avoided is None else int(trial.avoided)),
                *(outcome.ending, outcome.duplicates, outcome.missing, outcome.rounds, outcome.calls),
                said[-1] if said else "",
                _fault(trial, trial.first_fault) if trial.first_fault else NONE_FIRED,
            ]
        )
        episodes = {
            FAULTED: _episode(trial, outcome, trial.course, trial.ended_well),
            TWIN: _episode(trial, trial.twin, trial.twin_course, trial.twin.passed),
        } | ({} if trial.avoided is None else {DRILL: _drill(trial)})
        tools = [[tool["function"]["name"], tool["function"].get("description", "")] for tool in trial.tools]
        self.places[trial_key(trial)] = self.packs.add(
            {"opening": _opening(trial), "tools": tools, "episodes": episodes}
        )
