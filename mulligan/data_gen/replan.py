"""The generate stage for imported episodes. They cannot be forked, so their candidates are never executed."""

from collections import Counter
from collections.abc import Iterable, Iterator

from mulligan.agent.episode import offered, read_turn
from mulligan.agent.history import rejected_calls
from mulligan.agent.policies import ModelPolicy, is_scripted
from mulligan.core.errors import MulliganError
from mulligan.core.files import read_records, record_writer
from mulligan.core.job import Entry, Job
from mulligan.core.joining import episode_count
from mulligan.core.records import Action, Candidate, Episode, Json
from mulligan.data_gen.generate import STUDENT, Made, counting_too_long, placed, played_by, role_of, tally
from mulligan.models.pool import Models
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


class Replan(Job[Episode, Made]):
    entry = Entry[Made]

    def __init__(self, models: Models) -> None:
        self._folder, settings, teacher = models.folder, models.recipe.generate, models.recipe.generate.teacher
        if models.recipe.agent.protocol != "plan":
            raise MulliganError(
                f"the episodes in {self._folder.root} are plans; use the replan recipe, or agent.protocol=plan"
            )
        if is_scripted(teacher) if teacher else not settings.student_samples:
            raise MulliganError(
                "only a model can replan on imported episodes: set generate.student_samples above 0, "
                "and generate.teacher to a model or to null"
            )
        self._asks = []
        if settings.student_samples:
            self._asks.append(
                (
                    "student",
                    ModelPolicy(models, played_by(STUDENT, models.recipe), settings.temperature),
                    settings.student_samples,
                )
            )
        if teacher:
            self._asks.append((role_of(teacher, "teacher"), ModelPolicy(models, played_by(teacher, models.recipe)), 1))

    @property
    def size(self) -> int:
        return episode_count(self._folder)

    def units(self) -> Iterator[tuple[str, Episode]]:
        return ((episode.id, episode) for episode in read_records(self._folder.episodes, Episode))

    async def do(self, episode: Episode) -> Made:
        index, candidates = len(episode.rounds), {}
        skipped = Counter({"prompts_too_long": 0})
        for source, policy, count in self._asks:
            with counting_too_long(skipped):
                turns = await policy.replies(episode.messages, offered(episode), count, lambda: episode.rounds[-1].turn)
                for turn in turns:
                    candidates[turn.model_dump_json()] = Candidate(
                        **placed(episode, index, turn),
                        source=source,
                        recovery=True,
                        executed=False,
                        veto=veto_unexecuted(read_turn(episode, index, turn), episode),
                        regret=None,
                        e5=None,
                    )
        return Made(episode=episode, candidates=list(candidates.values()), skipped=skipped)

    def finish(self, pieces: Iterable[Made], unanswered: int) -> Json:
        counts: Counter[str] = Counter()
        with record_writer(self._folder.candidates) as write:
            for made in pieces:
                for candidate in made.candidates:
                    write(candidate)
                counts.update(tally(made))
        return dict(counts)
