"""The score stage: every candidate against the rubric."""

from contextlib import AsyncExitStack
from dataclasses import asdict

from mulligan.agent.episode import View, context, offered, read_turn
from mulligan.agent.plans import structural_problem
from mulligan.core.errors import MulliganError
from mulligan.core.files import read_records, write_records
from mulligan.core.folder import RunFolder
from mulligan.core.progress import map_with_bar
from mulligan.core.recipe import Recipe, Source
from mulligan.core.records import Candidate, Episode, Json, Score, Setup
from mulligan.core.stages import rubric_folder
from mulligan.models.messages import assistant_message
from mulligan.models.sources import open_backend
from mulligan.rubric.items import Rubric
from mulligan.rubric.llm import LlmJudge, NoVerdict
from mulligan.rubric.rules import CHECKS, rule_scores
from mulligan.world.catalog import load_domains
from mulligan.world.tasks import Brief, task_of

RULES = Source(name="rules")


def check_judge(recipe: Recipe, folder: RunFolder) -> Rubric:
    """The recipe's rubric, once it is clear that the recipe's judge can apply it here."""
    rubric = Rubric.load(rubric_folder(recipe))
    if recipe.score.judge == RULES:
        if folder.imported:
            raise MulliganError("the rules judge needs ground truth, which imported episodes lack; set score.judge")
        if unknown := [item.id for item in rubric.items if item.by == "judge" and item.id not in CHECKS]:
            raise MulliganError(f"the rules judge has no check for the item {unknown[0]}; set score.judge to a model")
    return rubric


def _brief_of(episode: Episode, setup: Setup) -> Brief:
    """The ground truth of a stored episode, which is refused if its set-up no longer builds the task that it shows."""
    advice = "so the rules judge has no ground truth; set score.judge to a model, or delete episodes.jsonl and generate"
    try:
        brief = task_of(setup).brief
    except MulliganError as error:
        raise MulliganError(f"{error}, {advice}") from error
    if episode.messages[1]["content"] != brief.request or episode.tools[: len(brief.schemas)] != brief.schemas:
        raise MulliganError(f"the episode {episode.id} was made in another version of {setup.workflow}, {advice}")
    return brief


async def score_candidate(candidate: Candidate, episode: Episode, rubric: Rubric, llm: LlmJudge | None) -> Score:
    action = read_turn(episode, candidate.round, candidate.turn)
    readable = structural_problem(action.plan) is None if episode.protocol == "plan" else action.problem is None
    scores: dict[str, float | None] = dict.fromkeys(item.id for item in rubric.items)
    reasons: dict[str, str] = {}
    skipped, for_rules, error = [], [], None
    for dimension in rubric.dimensions:
        judged = []
        for item in dimension.items:
            if (dimension.only_after_trouble and not candidate.recovery) or (
                item.by == "playout" and candidate.e5 is None
            ):
                skipped.append(item.id)
            elif item.by != "judge":
                scores[item.id] = float(readable) if item.by == "script" else candidate.e5
            elif item.prose and not action.said.strip():
                scores[item.id] = 0.0
            else:
                judged.append(item)
        if judged and llm:
            history, turn = context(episode, candidate.round), assistant_message(candidate.turn, candidate.round)
            try:
                verdict = await llm.ask(dimension, judged, history, offered(episode), turn)
            except NoVerdict as failure:
                error = f"{dimension.id}: {failure}"
            else:
                scores |= {name: float(entry["score"]) for name, entry in verdict.items()}
                reasons |= {name: entry["reason"] for name, entry in verdict.items()}
        else:
            for_rules += [item.id for item in judged]
    if for_rules and episode.setup:
        view = View(episode.protocol, _brief_of(episode, episode.setup), episode.rounds[: candidate.round])
        scores |= rule_scores(view, action, for_rules)
    return Score(
        candidate=candidate.id,
        judge=f"llm:{llm.settings.judge.name}" if llm else "rules",
        scores=scores,
        not_applicable=tuple(skipped),
        reasons=reasons,
        total=None if error else rubric.mean(scores),
        error=error,
    )


async def score(recipe: Recipe, folder: RunFolder) -> Json:
    rubric = check_judge(recipe, folder)
    load_domains(recipe.world.domains)
    episodes = {episode.id: episode for episode in read_records(folder.episodes, Episode)}
    candidates = list(read_records(folder.candidates, Candidate))
    if orphan := next((candidate for candidate in candidates if candidate.episode not in episodes), None):
        raise MulliganError(
            f"{folder.candidates} names the episode {orphan.episode}, which is not in {folder.episodes}"
        )
    llm = None
    async with AsyncExitStack() as stack:
        if recipe.score.judge != RULES:
            llm = LlmJudge(open_backend(recipe.score.judge, recipe, folder, calls=False), rubric, recipe.score)
            stack.push_async_callback(llm.backend.close)
        scores = await map_with_bar(
            "score",
            lambda c: score_candidate(c, episodes[c.episode], rubric, llm),
            candidates,
            recipe.runtime.concurrency,
        )
    unscored = [entry for entry in scores if entry.error]
    if scores and all(entry.error and not entry.reasons for entry in scores):
        raise MulliganError(f"the judge {recipe.score.judge.name} gave no usable verdict at all ({unscored[0].error})")
    write_records(folder.scores, scores)
    label = "llm-scored" if llm else "rule-scored"
    means = {
        dimension.id: sum(values) / len(values)
        for dimension in rubric.dimensions
        if (values := [m for entry in scores if (m := rubric.mean(entry.scores, dimension.items)) is not None])
    }
    counts: Json = {label: len(scores) - len(unscored), "unscored": len(unscored), "means": means}
    return counts | (asdict(llm.backend.usage) if llm else {})
