"""One candidate against the rubric, with a model or the rules as its judge."""

from collections.abc import Collection, Sequence

from mulligan.core.concurrency import together
from mulligan.core.errors import BackendError, MulliganError
from mulligan.core.history import context, offered
from mulligan.core.recipe import Source
from mulligan.core.records import Action, Candidate, Episode, Json, Score
from mulligan.envs.graphs import stored_task
from mulligan.envs.synthetic.guide import GraphGuide
from mulligan.importers.static_checks import History
from mulligan.models.messages import assistant_message
from mulligan.models.plans import structural_problem
from mulligan.models.pool import Models
from mulligan.rollout.episode import View, read_turn
from mulligan.rubric import structure
from mulligan.rubric.items import Dimension, Item, Rubric
from mulligan.rubric.llm import LlmJudge, NoVerdict
from mulligan.rubric.rules import CHECKS, rule_scores

RULES = Source(name="rules")
_ABOUT_THE_USER = (
    "This agent talks with a user, who will reply. A turn without calls is therefore no ending: to ask the user for "
    "what is missing, to tell them truthfully what failed, or to hand off to a person are all legitimate moves."
)


def check_rules_cover(rubric: Rubric) -> None:
    if unknown := [item.id for item in rubric.items if item.by == "judge" and item.id not in CHECKS]:
        raise MulliganError(f"the rules judge has no check for the item {unknown[0]}; set score.judge to a model")


class Judge:
    """Scores candidates on a rubric: by a model, or without one by the rules."""

    def __init__(self, rubric: Rubric, llm: LlmJudge | None = None, name: str = "rules") -> None:
        self.rubric, self.name, self._llm = rubric, name, llm

    @classmethod
    def of(cls, models: Models, source: Source) -> "Judge":
        rubric = Rubric.load(models.recipe.score.rubric)
        if source == RULES:
            check_rules_cover(rubric)
            return cls(rubric)
        return cls(
            rubric, LlmJudge(models.open(source, calls=False), rubric, models.recipe.score), f"llm:{source.name}"
        )

    async def score_all(
        self, candidates: Sequence[Candidate], episode: Episode, only: Collection[str] = ()
    ) -> list[Score]:
        """One decision's candidates. The first goes ahead, so that the others find its history in a prefix cache."""
        first = [await self.score(candidate, episode, only) for candidate in candidates[:1]]
        if not self._llm:
            return first + [await self.score(candidate, episode, only) for candidate in candidates[1:]]
        return first + await together(self.score(candidate, episode, only) for candidate in candidates[1:])

    async def score(self, candidate: Candidate, episode: Episode, only: Collection[str] = ()) -> Score:
        """With `only`, the judge is asked about no dimension that has none of those items."""
        action = read_turn(episode, candidate.round, candidate.turn)
        readable = structural_problem(action.plan) is None if episode.protocol == "plan" else action.problem is None
        scores: dict[str, float | None] = dict.fromkeys(item.id for item in self.rubric.items)
        skipped, asked = [], []
        talks = episode.logged or bool(episode.setup and episode.setup.task)
        name, known = _without_a_graph(candidate, episode) if talks and not self._llm else (self.name, None)
        silent_call = talks and candidate.executed and bool(action.calls) and not action.said.strip()
        for dimension in self.rubric.dimensions:
            judged = []
            for item in dimension.items:
                if (
                    (dimension.only_after_trouble and not candidate.recovery)
                    or (item.by == "playout" and candidate.e5 is None)
                    or (known is not None and item.by == "judge" and item.id not in known)
                    or (item.prose and silent_call)
                ):
                    skipped.append(item.id)
                elif item.by != "judge":
                    scores[item.id] = float(readable) if item.by == "script" else candidate.e5
                elif item.prose and not action.said.strip():
                    scores[item.id] = 0.0
                else:
                    judged.append(item)
            if judged and (not only or any(item.id in only for item in judged)):
                asked.append((dimension, judged))
        verdict: Json = {}
        failures: list[tuple[Dimension, Exception]] = []

        async def ask(llm: LlmJudge, dimension: Dimension, items: list[Item]) -> Json:
            history, turn = context(episode, candidate.round), assistant_message(candidate.turn, candidate.round)
            try:
                return await llm.ask(dimension, items, history, offered(episode), turn, _ABOUT_THE_USER * talks)
            except (NoVerdict, BackendError) as failure:
                failures.append((dimension, failure))
                return {}

        if self._llm:
            for part in await together(ask(self._llm, *question) for question in asked):
                verdict |= part
            scores |= {item: float(entry["score"]) for item, entry in verdict.items()}
        elif known is not None:
            scores |= {item.id: known[item.id] for _, items in asked for item in items}
        else:
            scores |= _by_rules(candidate, episode, action, [item.id for _, items in asked for item in items])
        return Score(
            candidate=candidate.id,
            judge=name,
            scores=scores,
            not_applicable=tuple(skipped),
            reasons={item: entry["reason"] for item, entry in verdict.items()},
            total=None if failures else self.rubric.mean(scores),
            error="; ".join(sorted(f"{dimension.id}: {failure}" for dimension, failure in failures)) or None,
            unanswered=any(isinstance(failure, BackendError) for _, failure in failures),
        )


def _without_a_graph(candidate: Candidate, episode: Episode) -> tuple[str, dict[str, float]]:
    """The rules' name for what they go by, and the items that they can score."""
    if candidate.executed:
        return structure.BY_EXECUTION, structure.execution_scores(candidate, episode.tools)
    return structure.STRUCTURE_ONLY, structure.structure_scores(History.of(episode, candidate.round), candidate.turn)


def _by_rules(candidate: Candidate, episode: Episode, action: Action, items: list[str]) -> dict[str, float]:
    try:
        brief = stored_task(episode).brief
    except BackendError:
        raise
    except MulliganError as error:
        raise MulliganError(
            f"{error}, so the rules judge has no ground truth; "
            "set score.judge to a model, or delete episodes.jsonl and generate"
        ) from error
    return rule_scores(View(episode.protocol, GraphGuide(brief), episode.rounds[: candidate.round]), action, items)
