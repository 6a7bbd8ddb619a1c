"""A play is one conversation about a request, without faults, whose calls have been run in the sandbox."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from mulligan.core.claims import asks, owns_up
from mulligan.core.history import seen_calls
from mulligan.core.records import Call, Json, Round, Setup, UserReply
from mulligan.engine.base import Patience
from mulligan.engine.environment import Task
from mulligan.engine.footprints import same_state
from mulligan.engine.route import Route, Step
from mulligan.engine.states import StateNode
from mulligan.engine.world import GO_AHEAD, MOST_QUESTIONS, ExecutedWorld
from mulligan.models.messages import round_messages
from mulligan.rollout.episode import LiveEpisode


@dataclass(frozen=True, eq=False)
class Play:
    """The rounds of a model or of a log, after a request's reset. Its route omits calls that break their schemas."""

    root: StateNode
    opening: list[Json]
    rounds: tuple[Round, ...]

    @property
    def task(self) -> Task:
        return self.root.start.task

    def _in_turns(self) -> Iterator[tuple[int, Round]]:
        turn = 0
        for round_ in self.rounds:
            yield turn, round_
            turn = round_.user.turn if round_.user else turn

    def _valid(self, round_: Round) -> list[Call]:
        return [call for call in round_.action.calls if not self.root.start.tools.violation(call)]

    @cached_property
    def route(self) -> Route:
        turns: list[list[Call]] = [[] for _ in self.task.user]
        for turn, round_ in self._in_turns():
            turns[turn] += self._valid(round_)
        return Route(self.root, turns, {})

    def words(self, turn: int) -> str:
        """Returns all that the agent said in a user turn."""
        return "\n".join(round_.action.said for own, round_ in self._in_turns() if own == turn)

    def writes_in(self, turn: int) -> bool:
        return self.route.starts[turn].state != self.route.goals[turn].state

    @property
    def gave_up(self) -> bool:
        """True if the agent changed nothing, met an error at its last call, and told the user that it had failed."""
        failed = any(seen.result.status not in ("ok", "empty") for seen in seen_calls(self.rounds)[-1:])
        return failed and owns_up(self.rounds[-1].action.said) and not any(goal.state for goal in self.route.goals)

    def passes_check(self, kept: dict[Step, StateNode] | None = None) -> bool:
        """Returns whether the environment's check passes the play, or a version with only the `kept` steps."""
        nodes = {step: step.node for step in self.route.steps} if kept is None else kept
        steps, rounds = iter(self.route.steps), []
        for round_ in self.rounds:
            made = [nodes[step] for step in [next(steps) for _ in self._valid(round_)] if step in nodes]
            if made or round_.user or not round_.action.calls:
                turn = round_.turn.but(calls=tuple(node.call for node in made))
                rounds.append(round_.but(turn=turn, results=tuple(node.result for node in made)))
        end = [self.root, *nodes.values()][-1]
        return self.root.start.sandbox.check(end, [*self.opening, *round_messages(rounds)])


def same_states(one: Sequence[StateNode], other: Sequence[StateNode]) -> bool:
    """Returns whether two routes leave the same state after each user turn."""
    return all(map(same_state, one, other))


class RequestEpisode(LiveEpisode):
    """An episode of a request. Without a check, nothing shows when the work is done, so the agent's words end it.

    The exception is a question after the user's last line, which may ask for permission to act. A simulated user
    answers it as they see fit. The script answers it once, and only if the agent has not written anything yet.
    """

    def __init__(self, setup: Setup, world: ExecutedWorld) -> None:
        super().__init__(setup, world)
        self._answered = 0
        self._state_at_last_line = world.progress.node.state

    def _add(self, round_: Round, patience: Patience) -> None:
        turn = self.world.progress.turn
        super()._add(round_, patience)
        progress, graph = self.world.progress, self.world.solver.graph
        if progress.turn != turn:
            self._state_at_last_line = progress.node.state
        unwritten = progress.node.state == self._state_at_last_line
        most = {"none": 0, "usual": int(unwritten), "endless": MOST_QUESTIONS, "own": MOST_QUESTIONS}[patience]
        asked = self.ending == "answer" and asks(round_.action.answer)
        if asked and self._answered < most and not graph.sandbox.has_check:
            reply = UserReply.saying("\n".join(filter(None, [graph.task.instruction, GO_AHEAD])), turn)
            self.rounds, self.ending = (*self.rounds[:-1], self.rounds[-1].but(user=reply)), None
            self._answered += 1

    @property
    def came_to_an_end(self) -> bool:
        """True if the agent got through the user's lines, and made a call or said something on the way."""
        return self.ending == "answer" and any(one.action.calls or one.action.said.strip() for one in self.rounds)

    def as_play(self) -> Play:
        return Play(self.world.solver.graph.root, self.world.solver.opening, self.rounds)
