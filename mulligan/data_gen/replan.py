"""The generate stage for imported episodes. They cannot be forked, so their candidates are never executed."""

import asyncio

from mulligan.agent.episode import offered, read_turn
from mulligan.agent.history import rejected_calls
from mulligan.agent.policies import ModelPolicy, Policies
from mulligan.core.errors import MulliganError, TooLongError
from mulligan.core.files import read_records, write_records
from mulligan.core.folder import RunFolder
from mulligan.core.progress import map_with_bar
from mulligan.core.recipe import Recipe
from mulligan.core.records import Action, Candidate, Episode, Json
from mulligan.data_gen.generate import STUDENT, placed, role_of
from mulligan.world.schemas import violation


def veto_unexecuted(action: Action, episode: Episode) -> str | None:
    if action.problem:
        return "cannot be run"
    rejected = rejected_calls(episode.rounds)
    for call in action.calls:
        broken = violation(call, episode.tools)
        if broken and broken.kind == "unknown_tool":
            return "calls an unknown tool"
        if call in rejected:
            return "repeats a rejected call"
        # A published plan stands for an earlier result with free text, so only names can be held against a call.
        if broken and broken.kind in ("unknown_argument", "missing_argument"):
            return "breaks a schema"
    return None


async def replan(recipe: Recipe, folder: RunFolder) -> Json:
    settings, episodes, too_long = recipe.generate, list(read_records(folder.episodes, Episode)), 0
    if recipe.agent.protocol != "plan":
        raise MulliganError(f"the episodes in {folder.root} are plans; use the replan recipe, or agent.protocol=plan")
    async with Policies(recipe, folder) as policies:
        asks = [("student", policies.open(STUDENT, settings.temperature), n) for n in range(settings.student_samples)]
        if settings.teacher:
            asks.append((role_of(settings.teacher, "teacher"), policies.open(settings.teacher), 0))
        models = [(source, policy, sample) for source, policy, sample in asks if isinstance(policy, ModelPolicy)]
        if not asks or len(models) < len(asks):
            raise MulliganError(
                "only a model can replan on imported episodes: set generate.student_samples above 0, "
                "and generate.teacher to a model or to null"
            )

        async def candidate(episode: Episode, source: str, policy: ModelPolicy, sample: int) -> Candidate | None:
            nonlocal too_long
            index = len(episode.rounds)
            try:
                turn = await policy.reply(episode.messages, offered(episode), sample)
            except TooLongError:
                too_long += 1
                return None
            return Candidate(
                **placed(episode, index, turn),
                source=source,
                recovery=True,
                executed=False,
                veto=veto_unexecuted(read_turn(episode, index, turn), episode),
                regret=None,
                e5=None,
            )

        async def decide(episode: Episode) -> list[Candidate | None]:
            return await asyncio.gather(*(candidate(episode, *ask) for ask in models))

        made = await map_with_bar("replan", decide, episodes, max(1, recipe.runtime.concurrency // len(models)))
    candidates = {found.id: found for group in made for found in group if found}
    write_records(folder.candidates, candidates.values())
    vetoed = sum(found.veto is not None for found in candidates.values())
    counts = {"episodes": len(episodes), "candidates": len(candidates), "vetoed": vetoed, "prompts_too_long": too_long}
    return counts | policies.usage()
