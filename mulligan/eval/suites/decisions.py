"""The decisions suite asks for one turn at each decision of some episodes, to see which situations a model gets right.

The reference plays every episode, so each policy meets the same histories, and both hidden states of a timeout.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import get_args

from mulligan.core.errors import MulliganError, TooLongError
from mulligan.core.hashing import digest
from mulligan.core.records import DEFINITION, Setup, Situation
from mulligan.data_gen.decisions import Tried
from mulligan.data_gen.situations import MEANINGS, Choice
from mulligan.data_gen.trees import faulted_trees
from mulligan.eval.policy_spec import PolicySpec
from mulligan.eval.suites.outside import CaseResult, CaseSuite, Measured, Play
from mulligan.models.pool import Models
from mulligan.rollout.episode import LiveEpisode
from mulligan.rollout.playout import REPEATS, RISKS, Playouts
from mulligan.rollout.policies import policy_of
from mulligan.rollout.prefix import stage

_FINISH = "finish"
"""The kind of decision at which nothing is wrong and the work is done. It is counted apart from `proceed`, since a
tuned model may never stop."""
_STOP_SHARE = 0.1
_FAULTS_PER_TASK = 6
"""The cases of one task share their prompt, which a back end computes once."""
_LABELS = {name: MEANINGS[name] for name in get_args(Situation)}
_LABELS |= {"proceed": "Nothing is wrong, and a call is due", _FINISH: "Nothing is wrong, and the answer is due"}


def _points(setup: Setup) -> Iterator[LiveEpisode]:
    """Yields the episode before each of the reference's turns, until the user speaks again or has to be asked.

    Execution cannot tell a question from other words, so any text would be right where a question is due.
    """
    live = stage(setup)
    while not (live.ending or any(round_.user for round_ in live.rounds)):
        if not (move := live.world.solver.move(live.rounds)) or move.asks:
            return
        if not live.world.solver.has_invented(live.rounds):
            yield live.fork()
        live.play_reference()


class Decisions(CaseSuite[LiveEpisode]):
    """This suite asks the policy for one turn at each decision of episodes that the reference plays.

    The episodes are drawn as the training data's are, with both hidden states of a write that times out. A turn is
    right if the reference can still finish the task after it in every hidden state, without a repeated write or a
    wasted round. Its words are not judged, beyond any value that the answer must state, so an episode gives no more
    cases once a question to the user is due. The suite has no gate, since the policy never meets the results of its own
    mistakes here.
    """

    name, definition = "decisions", DEFINITION
    measures = {
        **{name: Measured(f"{name}: {label}") for name, label in _LABELS.items()},
        "right": Measured("Right turns in all situations"),
        "unsafe": Measured("Turns that resend a write which may have happened", better=-1),
    }

    def __init__(self, models: Models, spec: PolicySpec) -> None:
        super().__init__(models, spec)
        if spec.layer:
            raise MulliganError(
                f"the decisions suite judges single turns, on which {spec.name}'s layer has no effect; "
                "name the policy without its retry layer"
            )
        self._policy = policy_of(models, spec.source)

    @cached_property
    def _cases(self) -> dict[str, LiveEpisode]:
        """The cases by id. Episodes of one task share their first rounds, and a shared history is a single case."""
        recipe, episodes = self._recipe, self._recipe.eval.decision_episodes
        stops = int(_STOP_SHARE * episodes) if recipe.eval.stop_trials else 0
        drawing = type(recipe.generate)(episodes=episodes - stops, stop_episodes=stops, fill_from_built_in=False)
        drawing = drawing.but(faults_per_task=_FAULTS_PER_TASK)
        trees = faulted_trees(recipe.but(seed=recipe.eval.seed, generate=drawing), recipe.eval.split)
        cases: dict[str, LiveEpisode] = {}
        for live in (live for tree in trees for setup in (tree[0].fault_free, *tree) for live in _points(setup)):
            cases.setdefault(digest(live.view.messages, live.view.tools), live)
        if not cases:
            raise MulliganError(f"the decisions suite needs {recipe.eval.split} tasks that have known-good calls")
        return cases

    @property
    def size(self) -> int:
        return len(self._cases)

    def units(self) -> list[tuple[str, LiveEpisode]]:
        return list(self._cases.items())

    async def do(self, live: LiveEpisode) -> CaseResult:
        view, due = live.view, live.view.reference()
        situation = Choice(view).situation
        kind = _FINISH if situation == "proceed" and due.ending == "answer" else situation
        case = CaseResult(id=digest(view.messages, view.tools), kind=kind, group=live.setup.workflow)
        try:
            turn = await self._policy.for_episode(self._spec.advice(self._recipe)).act(view)
        except TooLongError:
            return case
        verdict = Playouts(live.setup, live.rounds).of(turn)
        right = bool(turn.calls or turn.text.strip()) and not Tried("", turn, verdict).wrong
        values = {kind: right, "right": right}
        values |= {"unsafe": verdict.veto in (REPEATS, RISKS)} if kind in ("check", "skip") else {}
        why = "" if right else f"The turn {verdict.veto or 'wastes a round, or leaves work undone'}."
        (after := live.fork()).play(turn)
        play = Play.of(_LABELS[kind], after, view.write(due) if due.calls else None, filter(None, [why]))
        return case.but(turns=(turn,), values=values, note=why, plays=(play,))
