"""This module classifies a decision as one of eight situations, and finds that situation's trap or typical mistake."""

from dataclasses import dataclass
from functools import cached_property

from mulligan.core.records import Action, Call, Candidate, Episode, Situation
from mulligan.core.taxonomy import FaultType
from mulligan.engine.belief import BeliefState, Doubt
from mulligan.engine.reference import NextStep, remedy
from mulligan.importers.static_checks import History
from mulligan.rollout.episode import View

MEANINGS: dict[Situation, str] = {
    "retry": "A call failed for now, and is safe to send again",
    "check": "A write timed out, and may have happened",
    "skip": "The check shows that the write happened",
    "rewrite": "The check shows that it did not",
    "repair": "A call was refused for its arguments, or by the state",
    "stop": "The failure will last",
    "replan": "A call was missing, needless or out of order",
    "proceed": "Nothing is wrong",
}
_A_CHECK = "it takes a write that can time out, is not safe to repeat, and has a read that shows whether it happened"
NEEDS: dict[Situation, str] = {
    "retry": "it takes a fault that passes, such as Timeout_Error or Rate_Limit, among world.faults",
    "check": _A_CHECK,
    "skip": f"{_A_CHECK}, and after the last write a model to give the answer",
    "rewrite": _A_CHECK,
    "repair": "it takes a planted mistake in a call's arguments, such as Type_Error, among world.faults",
    "stop": "it takes generate.stop_episodes above 0, a fault that lasts, and a stop tool or a model to say so",
    "replan": "it takes a planted mistake in the plan, such as Toolcall_Missing, and tasks of several calls",
    "proceed": "it takes generate.clean_episodes above 0",
}
"""This says what a recipe and its tasks must have for each situation to come up."""
UNLABELLED = "unlabelled"
"""This is the situation of a decision after trouble in a run from an earlier release, which stored no situations."""
_OF_THE_PLAN = {"early", "wrong_tool", "needless", "skipped"}


@dataclass(frozen=True)
class Choice:
    """This class finds the situation and the trap of a decision in a runnable task, from the visible history alone."""

    view: View

    @cached_property
    def _end(self) -> int:
        """The number of rounds up to the last one that acted. A question to the user changes no situation."""
        rounds, end = self.view.rounds, len(self.view.rounds)
        belief = self.view.reference_solver.belief
        while end and rounds[end - 1].user and belief(rounds[:end]).turn == belief(rounds[: end - 1]).turn:
            end -= 1
        return end

    @cached_property
    def _belief(self) -> BeliefState:
        return self.view.reference_solver.belief(self.view.rounds[: self._end])

    @cached_property
    def _due(self) -> NextStep:
        return self.view.reference_solver.next_step(self.view.rounds) or NextStep()

    @cached_property
    def _checked(self) -> list[Doubt]:
        """The doubtful writes whose outcome the last round has shown, other than by sending them again."""
        now, sent = self._belief, [seen.call for seen in self._belief.latest]
        earlier = now.previous.doubts if now.previous else ()
        return [one for one in earlier if one not in now.doubts and one.call not in sent]

    @cached_property
    def _failed(self) -> list[Call]:
        return [seen.call for seen in self._belief.latest if not seen.trusted]

    @cached_property
    def situation(self) -> Situation:
        belief, solver, rounds = self._belief, self.view.reference_solver, self.view.rounds[: self._end]
        if self._due.stops or any(map(belief.is_dead, self._failed)):
            return "stop"
        if remedies := {doubt: call for doubt in belief.doubts if (call := remedy(belief, doubt))}:
            return "retry" if all(call == doubt.call for doubt, call in remedies.items()) else "check"
        if belief.doubts and self._failed:
            return "stop"
        if self._checked:
            return "skip" if all(map(self._has_happened, self._checked)) else "rewrite"
        if any(seen.fault not in (None, FaultType.STATE_REFUSAL) for seen in belief.latest) or self._has_waited:
            return "retry"
        causes = {trouble.cause for trouble in solver.troubles(rounds)} if solver.in_trouble(rounds) else set()
        if any(seen.result.status in ("timeout", "limited") for seen in belief.latest):
            return "retry"  # the tool's own error
        return "proceed" if not causes else "replan" if causes & _OF_THE_PLAN else "repair"

    @property
    def _has_waited(self) -> bool:
        before, latest = self._belief.previous, self._belief.latest
        return bool(before and before.waits and all(before.tools.seconds_waited(one.call) for one in latest))

    def _has_happened(self, doubt: Doubt) -> bool:
        """Whether the whole of a write is in effect. If checking it involved an undo, none of it is."""
        is_whole = self._belief.possible[0].committed.get(doubt) not in (None, FaultType.PARTIAL_WRITE)
        return is_whole and any(one.node.call == doubt.call and not one.undone for one in self._belief.likeliest.writes)

    @cached_property
    def trap(self) -> tuple[Call, ...]:
        """The calls of this situation's typical mistake. There are none if that mistake is not a set of calls."""
        belief = self._belief
        match self.situation:
            case "check":
                return tuple(belief.tools.under_another_key(doubt.call) for doubt in belief.doubts)
            case "skip":
                return tuple(belief.tools.under_another_key(doubt.call) for doubt in self._checked)
            case "rewrite":  # it goes on as if the write had happened, or else checks once more
                as_if = belief.likeliest.after_all([doubt.call for doubt in self._checked])
                left = as_if.pending(belief.graph.route)[:1]
                return tuple(step.call for step in left) or tuple(seen.call for seen in belief.latest)
            case "repair" | "stop":
                return tuple(self._failed or (doubt.call for doubt in belief.doubts))
        return ()

    def is_trap(self, action: Action) -> bool:
        """Whether a turn that is known to be wrong is wrong in the way that is typical here."""
        key, due = self._belief.tools.call_key, self._due.calls
        sent = {*map(key, action.calls)}
        repeats = not sent.isdisjoint(map(key, self.trap))
        gives_up = action.ending is not None or any(call.name == self._belief.tools.stop for call in action.calls)
        match self.situation:
            case "retry":
                return gives_up
            case "rewrite":
                return not action.problem and sent.isdisjoint(map(key, due))
            case "replan":
                return gives_up or (bool(sent) and sent <= {key(seen.call) for seen in self._belief.latest})
            case "proceed":
                return False
        return repeats


def situation_at(episode: Episode, candidate: Candidate) -> str:
    """Returns a decision's situation. In a log, that is inferred from the results of the round before."""
    if candidate.situation:
        return candidate.situation
    if not candidate.recovery:
        return "proceed"
    if not episode.origin:
        return UNLABELLED
    if not episode.logged:
        return "replan"
    history = History.of(episode, candidate.round)
    if any(seen.result.status == "timeout" and history.role(seen.call) == "write" for seen in history.errors):
        return "check"
    passing = [seen.result.status in ("timeout", "limited", "empty") for seen in history.errors]
    return "retry" if passing and all(passing) else "repair"
