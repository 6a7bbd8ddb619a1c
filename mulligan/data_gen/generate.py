"""The generate stage: roll episodes out, gather candidates at their decisions, and play each one out."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice

from mulligan.agent.diagnosis import diagnose
from mulligan.agent.episode import Policy, View
from mulligan.agent.playout import Playouts
from mulligan.agent.policies import Policies
from mulligan.agent.sampling import clean_setups, faulted_setups
from mulligan.agent.staging import stage
from mulligan.core.errors import MulliganError, TooLongError
from mulligan.core.files import write_records
from mulligan.core.folder import RunFolder
from mulligan.core.hashing import digest
from mulligan.core.progress import map_with_bar
from mulligan.core.recipe import Recipe, Source
from mulligan.core.records import Candidate, Episode, Json, Need, Setup, Turn
from mulligan.data_gen.degradations import degraded

STUDENT = Source(name="base")
DEGRADED = "degraded:"


def training_setups(recipe: Recipe) -> list[Setup]:
    settings = recipe.generate
    wanted: dict[tuple[Need, ...], int] = {("repair", "waste"): settings.episodes, ("stop",): settings.stop_episodes}
    clean = islice(clean_setups(recipe, "train", "generate"), settings.clean_episodes)
    return [*faulted_setups(recipe, "train", recipe.seed, wanted), *clean]


def role_of(source: Source, otherwise: str) -> str:
    return {STUDENT: "student", Source(name="reference"): "reference"}.get(source, otherwise)


def placed(episode: Episode, index: int, turn: Turn) -> Json:
    """The fields of a candidate that tie it to its decision. Equal turns there get one id, whoever made them."""
    ids = {"id": digest(episode.id, index, turn), "decision": digest(episode.id, index)}
    return ids | {"episode": episode.id, "round": index, "turn": turn}


@dataclass
class _Generator:
    recipe: Recipe
    players: dict[Source, Policy]
    teacher: Policy | None
    student: Policy | None
    skipped: Counter[str] = field(default_factory=Counter)

    async def episode(self, job: tuple[Setup, Source]) -> tuple[Episode, list[Candidate]]:
        setup, player = job
        live = stage(setup)
        staged = len(live.rounds)
        await live.run(self.players[player], self.recipe.agent)
        episode, candidates = live.record(), []
        for index, round_ in enumerate(live.rounds):
            if round_.planted:
                continue
            view = View(setup.protocol, live.view.brief, live.rounds[:index])
            playouts = Playouts(setup, view.rounds)
            if not playouts.winnable:
                self.skipped["decisions_already_lost"] += 1
                continue
            recovery = bool(diagnose(view.brief, view.rounds))
            own = "reference" if index < staged else role_of(player, "rollout")
            turns = {round_.turn.model_dump_json(): (own, round_.turn)}
            for source, turn in await self._alternatives(view, recovery):
                turns.setdefault(turn.model_dump_json(), (source, turn))
            for source, turn in turns.values():
                verdict = playouts.of(turn)
                candidates.append(
                    Candidate(
                        **placed(episode, index, turn),
                        source=source,
                        recovery=recovery,
                        executed=True,
                        veto=verdict.veto,
                        regret=verdict.regret,
                        e5=verdict.e5,
                    )
                )
        return episode, candidates

    async def _alternatives(self, view: View, recovery: bool) -> list[tuple[str, Turn]]:
        """The teacher answers at every decision. Samples and degradations are spent where something went wrong."""
        settings, asks = self.recipe.generate, []
        if self.teacher and settings.teacher:
            asks.append((role_of(settings.teacher, "teacher"), self.teacher, 0))
        if self.student and recovery:
            asks += [("student", self.student, sample + 1) for sample in range(settings.student_samples)]
        replies = await asyncio.gather(*(self._ask(policy, view, sample) for _, policy, sample in asks))
        found = [(source, turn) for (source, _, _), turn in zip(asks, replies, strict=True) if turn]
        worse = degraded(view, settings.degradations) if recovery else {}
        return found + [(DEGRADED + name, turn) for name, turn in worse.items()]

    async def _ask(self, policy: Policy, view: View, sample: int) -> Turn | None:
        try:
            return await policy.act(view, sample)
        except TooLongError:
            self.skipped["prompts_too_long"] += 1
            return None


async def generate(recipe: Recipe, folder: RunFolder) -> Json:
    settings = recipe.generate
    natural = islice(clean_setups(recipe, "train", "natural"), settings.natural_episodes)
    jobs = [*((setup, settings.rollout) for setup in training_setups(recipe)), *((setup, STUDENT) for setup in natural)]
    if not jobs:
        raise MulliganError("the recipe asks for no episodes; raise generate.episodes")
    players = dict.fromkeys(player for _, player in jobs)
    async with Policies(recipe, folder) as policies:
        generator = _Generator(
            recipe,
            {player: policies.open(player, settings.temperature) for player in players},
            policies.open(settings.teacher) if settings.teacher else None,
            policies.open(STUDENT, settings.temperature) if settings.student_samples else None,
        )
        made = await map_with_bar("generate", generator.episode, jobs, recipe.runtime.concurrency)
    candidates = [candidate for _, found in made for candidate in found]
    mistakes = Counter(mistake.type.value for episode, _ in made for mistake in episode.mistakes)
    write_records(folder.episodes, (episode for episode, _ in made))
    write_records(folder.candidates, candidates)
    return {
        "episodes": len(made),
        "decisions": len({candidate.decision for candidate in candidates}),
        "candidates": len(candidates),
        "vetoed": sum(candidate.veto is not None for candidate in candidates),
        "natural_errors": sum(mistakes.values()),
        "natural_errors_by_type": dict(sorted(mistakes.items())),
        **generator.skipped,
        **policies.usage(),
    }
