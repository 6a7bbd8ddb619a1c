"""Scores candidate turns on the rubric, with either a model or the built-in rules as the judge."""

from collections.abc import Sequence

from mulligan.core.concurrency import together
from mulligan.core.errors import BackendError, MulliganError
from mulligan.core.history import context, offered
from mulligan.core.progress import say_once
from mulligan.core.recipe import Source
from mulligan.core.records import NARRATED, Action, Candidate, Episode, Score
from mulligan.envs.catalog import stored_solver
from mulligan.envs.domains.compiler import GIVE_UP
from mulligan.importers.static_checks import History
from mulligan.models.messages import assistant_message
from mulligan.models.plans import structural_problem
from mulligan.models.pool import Models
from mulligan.models.slots import keeping_place
from mulligan.rollout.episode import View, read_turn
from mulligan.rubric import structure
from mulligan.rubric.items import Item, Rubric
from mulligan.rubric.llm import LlmJudge, NoVerdict
from mulligan.rubric.rules import CHECKS, rule_scores

RULES = Source(name="rules")
SETTLED = "execution"
"""The judge's name in a score for which no judge was asked, because execution had already decided the outcome."""
_CANNOT_RUN = (
    "note: some episodes were made in another version of their task, so the rules scored only what their stored "
    "playouts show; generate again to have every item scored"
)
_ABOUT_THE_USER = (
    "A turn without calls goes to the user. That is right when the work is done, when only the user can supply or "
    "approve something, or when no safe way is left; so is a hand-off to a person then."
)


def check_rules_cover(rubric: Rubric) -> None:
    """Raises an error if the rubric has a judged item for which the rules judge has no check."""
    if unknown := [item.id for item in rubric.items if item.by == "judge" and item.id not in CHECKS]:
        raise MulliganError(f"the rules judge has no check for the item {unknown[0]}; set score.judge to a model")


class Judge:
    """Scores candidates on a rubric. It asks a model if it has one, and otherwise applies the built-in rules."""

    def __init__(
        self, rubric: Rubric, llm: LlmJudge | None = None, name: str = "rules", *, served: bool = False
    ) -> None:
        self.rubric, self.name, self._llm, self._served = rubric, name, llm, served

    @classmethod
    def of(cls, models: Models, source: Source) -> "Judge":
        """Returns the judge that `source` names, with the recipe's rubric."""
        rubric = Rubric.load(models.recipe.score.rubric)
        if source == RULES:
            check_rules_cover(rubric)
            return cls(rubric)
        llm = LlmJudge(models.open(source, calls=False), rubric, models.recipe.score)
        return cls(rubric, llm, f"llm:{source.name}", served=bool(models.recipe.resolved(source).url))

    async def score_all(self, candidates: Sequence[Candidate], episode: Episode, *, veto: bool = False) -> list[Score]:
        """Scores an episode's candidates, and returns the scores in the same order.

        With `veto`, the model is not asked about a candidate whose outcome execution has already decided.

        The requests are sent together, the longest history first, so that a prefix cache has to hold the history only
        briefly. A provider caches a prompt only after it has answered, so a served judge gets the longest request
        before the others.
        """
        if not self._llm:
            return [await self.score(candidate, episode) for candidate in candidates]
        asked = [one for one in candidates if not (veto and self._settled(one, episode))]
        asked.sort(key=lambda one: -one.round)
        ahead = int(self._served)
        with keeping_place():
            first = [await self.score(candidate, episode) for candidate in asked[:ahead]]
            rest = await together(self.score(candidate, episode) for candidate in asked[ahead:])
        found = {score.candidate: score for score in first + rest}
        return [found.get(one.id) or self._by_rules(one, episode, settled=True) for one in candidates]

    def _settled(self, candidate: Candidate, episode: Episode) -> bool:
        """Whether a judge's verdict could change nothing for this candidate.

        That is so if it cannot be a target whatever it says, or if it has no words and execution has verified its
        calls.
        """
        if candidate.veto or candidate.unknown or candidate.regret or candidate.pass_rate == 0:
            return True
        items = applying_items(self.rubric, candidate, episode)
        verified = all(item.id in CHECKS for item in items if item.by == "judge")
        return verified and candidate.executed and not (candidate.degraded or _has_words(candidate, episode))

    async def score(self, candidate: Candidate, episode: Episode) -> Score:
        """Scores one candidate. If the model gives no usable verdict, the score has an `error` and no total."""
        if not self._llm:
            return self._by_rules(candidate, episode)
        applying = applying_items(self.rubric, candidate, episode)
        if not (items := [item for item in applying if item.by == "judge"]):
            return self._record(candidate, episode, applying, {}, SETTLED)  # no judge has checked its words
        found = candidate.found if _has_words(candidate, episode) else ()
        history, turn = context(episode, candidate.round), assistant_message(candidate.turn, candidate.round)
        note = _ABOUT_THE_USER if episode.protocol == "tools" else ""
        try:
            verdict = await self._llm.ask(items, history, offered(episode), turn, note, found)
        except (NoVerdict, BackendError) as failure:
            score = self._record(candidate, episode, applying, {}, self.name)
            return score.but(total=None, error=str(failure), unanswered=isinstance(failure, BackendError))
        scores = {item: float(entry["score"]) for item, entry in verdict.items()}
        reasons = {item: entry["reason"] for item, entry in verdict.items()}
        return self._record(candidate, episode, applying, scores, self.name).but(reasons=reasons)

    def _by_rules(self, candidate: Candidate, episode: Episode, *, settled: bool = False) -> Score:
        """Scores a candidate with the rules.

        An item that the rules cannot check is marked as not applicable. The rules score items about prose only for the
        audit's scripted turns.
        """
        action = _action(candidate, episode)
        applying = applying_items(self.rubric, candidate, episode)
        solver = None if settled or not (episode.setup and episode.setup.task) else stored_solver(episode)
        if solver and (solver.graph.task.calls is not None or candidate.playouts or candidate.veto):
            scripted = candidate.source == NARRATED
            readable = [item.id for item in applying if item.by == "judge" and (scripted or not item.prose)]
            view = View(episode.protocol, solver, episode.rounds[: candidate.round])
            name, known = self.name, rule_scores(view, action, candidate, readable)
        else:
            if episode.setup and not (settled or solver):
                say_once(_CANNOT_RUN)
            name, known = _without_a_graph(candidate, episode)
        applying = [item for item in applying if item.by != "judge" or item.id in known]
        return self._record(candidate, episode, applying, known, SETTLED if settled else name)

    def _record(
        self, candidate: Candidate, episode: Episode, applying: list[Item], judged: dict[str, float], name: str
    ) -> Score:
        action = _action(candidate, episode)
        readable = structural_problem(action.plan) is None if episode.protocol == "plan" else action.problem is None
        own = {"script": float(readable), "playout": candidate.e5}
        scores = {
            item.id: own.get(item.by, judged.get(item.id)) if item in applying else None for item in self.rubric.items
        }
        skipped = tuple(item.id for item in self.rubric.items if item not in applying)
        total = self.rubric.mean(scores)
        return Score(candidate=candidate.id, judge=name, scores=scores, not_applicable=skipped, reasons={}, total=total)


def applying_items(rubric: Rubric, candidate: Candidate, episode: Episode) -> list[Item]:
    """Returns the rubric's items that apply to a candidate. For example, those about prose need a turn with words."""
    action = _action(candidate, episode)
    has_calls = bool(action.calls) or (episode.protocol == "plan" and not action.ending)
    return [
        item
        for dimension in rubric.dimensions
        if candidate.recovery or not dimension.only_after_trouble
        for item in dimension.items
        if (_has_words(candidate, episode) or not item.prose)
        and (has_calls or not item.calls)
        and (candidate.e5 is not None or item.by != "playout")
    ]


def is_final_answer(candidate: Candidate, episode: Episode) -> bool:
    return _action(candidate, episode).ending is not None


def _has_words(candidate: Candidate, episode: Episode) -> bool:
    """Whether a turn has any prose: an answer, text beside its calls, or a thinking block."""
    return bool(_action(candidate, episode).said.strip() or candidate.turn.reasoning.strip())


def _action(candidate: Candidate, episode: Episode) -> Action:
    """Returns what a candidate's turn does.

    A call of a domain's `give_up` is graded as an ending, since its reason is what the user is told.
    """
    action = read_turn(episode, candidate.round, candidate.turn)
    if [call.name for call in action.calls] == ["give_up"] and GIVE_UP in episode.tools:
        return action.but(calls=(), ending="gave_up", answer=str(action.calls[0].arguments.get("reason", "")))
    return action


def _without_a_graph(candidate: Candidate, episode: Episode) -> tuple[str, dict[str, float]]:
    """Scores a candidate by the rules when it has no task graph. Returns the judge's name and the item scores."""
    if candidate.executed:
        return structure.BY_EXECUTION, structure.execution_scores(candidate, _action(candidate, episode), episode.tools)
    return structure.STRUCTURE_ONLY, structure.structure_scores(History.of(episode, candidate.round), candidate.turn)
