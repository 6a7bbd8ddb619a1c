"""The job of `mulligan tasks`: each request or logged conversation becomes a task, or a reason why it does not."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from mulligan.agents.policy import OutsideAgent
from mulligan.core.concurrency import together
from mulligan.core.errors import BackendError
from mulligan.core.files import write_records
from mulligan.core.hashing import digest
from mulligan.core.job import Job, JournalEntry
from mulligan.core.recipe import Source
from mulligan.core.records import Episode, Json, Record, Split
from mulligan.engine.environment import Task
from mulligan.engine.listed_tasks import ListedTasks
from mulligan.engine.states import StateNode
from mulligan.envs.catalog import tasks_of
from mulligan.envs.task_file import MadeTask, task_like
from mulligan.models.pool import Models
from mulligan.rollout.episode import Policy
from mulligan.rollout.explanation import why_failed
from mulligan.rollout.finding.agreement import LeftOut, NoTask, agreeing, brief, note_on, task_from, without_quitters
from mulligan.rollout.finding.logged import conversation_of, ids_in, replayed
from mulligan.rollout.finding.plays import Play, RequestEpisode
from mulligan.rollout.policies import policy_of
from mulligan.rollout.protocol import Advice
from mulligan.rollout.sampling import setup_of
from mulligan.rollout.users import user_of

LOGGED = "from-log-"
"""Opens the id of a task that is made of logs alone."""
_STATES_TRIED = 3
"""A log that names no request is replayed from so many starting states: those that hold most of its ids."""


@dataclass(frozen=True)
class Wanted:
    """A task to be made: a request with the logs that name it, or else the logs in which a user says the same."""

    id: str
    logs: tuple[Episode, ...]
    split: Split | None = None
    """The split of the logs, if they are no request's."""


class Outcome(Record):
    """What became of one `Wanted`: its task, and why the request or any of its logs was left out."""

    task: MadeTask | None
    left_out: list[LeftOut]


def place_of(log: Episode) -> str:
    assert log.origin
    return f"{log.origin.file}:{log.origin.line}"


class MakeTasks(Job[Wanted, Outcome]):
    """A unit is a task that is wanted. Logs come first, since they cost nothing, and then the plays of a model."""

    entry = JournalEntry[Outcome]

    def __init__(self, models: Models, name: str, wanted: Sequence[Wanted], source: Source | None, plays: int) -> None:
        self._recipe, self._name, self._wanted, self.width = models.recipe, name, wanted, plays
        self._output, self._user = models.folder.found_tasks(name), user_of(models)
        self._players: list[Policy] = []
        if source and source.own_loop:
            self._players = [OutsideAgent(models, source)] * plays
        elif source:
            temperature = self._recipe.generate.temperature
            self._players = [policy_of(models, source, temperature, f"play {n}", helps=True) for n in range(plays)]

    @cached_property
    def _tasks(self) -> ListedTasks:
        tasks = tasks_of(self._name)
        assert isinstance(tasks, ListedTasks)
        return tasks

    @property
    def size(self) -> int:
        return len(self._wanted)

    def units(self) -> Iterator[tuple[str, Wanted]]:
        """A unit's id changes with its request, its starting state and its logs, so no stale work is resumed."""
        for wanted in self._wanted:
            version = None
            with suppress(BackendError):  # the unit itself then goes unanswered
                version = None if wanted.split else self._tasks.whole(wanted.id).graph.version
            yield f"{wanted.id} {digest(version, self.width, wanted.split, [log.id for log in wanted.logs])}", wanted

    async def do(self, wanted: Wanted) -> Outcome:
        left_out: list[LeftOut] = []
        try:
            if wanted.split:
                return Outcome(task=self._of_logs_alone(wanted, left_out), left_out=left_out)
            request = self._tasks.tasks[wanted.id]
            if self._tasks.has_check and (why := self._tasks.why_unsound_as(request)):
                raise NoTask("Its check or its sandbox is not sound", f"{why[0].upper()}{why[1:]}.")
            logged = self._replayed(wanted.logs, [self._root(request)], left_out) if wanted.logs else {}
            task = self._of_replayed(logged, request, left_out) or await self._of_plays(request)
            return Outcome(task=task, left_out=left_out)
        except NoTask as refusal:
            return Outcome(task=None, left_out=[*left_out, refusal.about(wanted.id)])

    def _root(self, task: Task) -> StateNode:
        return self._tasks.alone(task).whole(task.id).graph.root

    async def _of_plays(self, request: Task) -> MadeTask:
        if not self._players:
            raise NoTask("No model is named to play it. Give --policy, or `model` in the recipe")
        tasks = self._tasks.alone(request)
        setup = setup_of(self._recipe, tasks.whole(request.id), self._recipe.seed)
        episodes = [RequestEpisode(setup, tasks.world(setup)) for _ in self._players]
        players = (player.for_episode(Advice()) for player in self._players)
        await together(
            one.run(player, self._recipe.agent, self._user) for one, player in zip(episodes, players, strict=True)
        )
        plays, total = [one.as_play() for one in episodes if one.came_to_an_end], len(episodes)
        if tasks.has_check:
            plays = [play for play in plays if play.passes_check()]
        if not plays:
            first, said = episodes[0], brief(episodes[0].rounds[-1].action.said) if episodes[0].rounds else ""
            detail = " ".join([*why_failed(first), f"The agent's last words: {said or '(none)'}"])
            raise NoTask("No play passed the check" if tasks.has_check else "No play came to an end", detail)
        if not tasks.has_check:
            plays = agreeing(without_quitters(plays, total), total, "plays")
        found = task_from(plays, request.but(confirmed=tasks.has_check and request.confirmed), self._tasks)
        how = "passed the check" if tasks.has_check else "agree on this goal"
        return MadeTask.of(
            found.task, note_on(found, f"{len(plays)} of {total} plays {how}."), writes=found.route.writes
        )

    def _of_logs_alone(self, wanted: Wanted, left_out: list[LeftOut]) -> MadeTask | None:
        """A new task, which takes its tools and its starting state from a request."""
        first, ids = wanted.logs[0], ids_in(wanted.logs[0])
        assert first.origin
        likeliest = sorted(self._starts, key=lambda root: -len(root.start.baseline.by_word.keys() & ids))
        requests, lines = [root.start.task for root in likeliest[:_STATES_TRIED]], tuple(conversation_of(first)[0])
        # The sandbox knows a task by its id, so the new one has its request's until it is in the task file.
        roots = [self._root(task_like(request, user=lines)) for request in requests]
        if not (plays := self._replayed(wanted.logs, roots, left_out)):
            return None
        root = next(iter(plays)).root
        elsewhere = NoTask("A log with the same lines has become the task, from another starting state", wanted.id)
        left_out += [elsewhere.about(place) for play, place in plays.items() if play.root is not root]
        own = {"id": wanted.id, "group": f"log-{first.origin.group}", "split": wanted.split}
        alike = {play: place for play, place in plays.items() if play.root is root}
        return self._of_replayed(alike, root.start.task, left_out, own)

    @cached_property
    def _starts(self) -> list[StateNode]:
        """One task's root for each different starting state and set of tools."""
        found: dict[object, StateNode] = {}
        for task in (task for task in self._tasks.tasks.values() if not task.id.startswith(LOGGED)):
            root = self._root(task_like(task))
            found.setdefault((root.start.baseline.digest(root.start.tools.ignore), *task.tool_names), root)
        return list(found.values())

    def _replayed(
        self, logs: Sequence[Episode], roots: Sequence[StateNode], left_out: list[LeftOut]
    ) -> dict[Play, str]:
        """Each log that replays from one of these states, with its place. The others are added to `left_out`."""
        plays: dict[Play, str] = {}
        for log in logs:
            refusals = []
            for root in roots:
                try:
                    play = replayed(log, root)
                    if self._tasks.has_check and not play.passes_check():
                        raise NoTask("It does not pass the environment's check")
                except NoTask as refusal:
                    refusals.append(refusal)
                else:
                    plays[play] = place_of(log)
                    break
            else:
                left_out.append(refusals[0].about(place_of(log)))
        return plays

    def _of_replayed(
        self, plays: dict[Play, str], request: Task, left_out: list[LeftOut], own: Json | None = None
    ) -> MadeTask | None:
        """The task that replayed logs give, if any. `own` holds the fields of a new task that is like the request."""
        if not plays:
            return None
        try:
            kept = list(plays) if self._tasks.has_check else agreeing(list(plays), len(plays), "logs")
            found = task_from(kept, request, self._tasks)
        except NoTask as refusal:
            left_out += map(refusal.about, plays.values())
            return None
        outvoted = NoTask("Most logs of its task end in another state")
        left_out += [outvoted.about(place) for play, place in plays.items() if play not in kept]
        others = f" Its other logs that agree: {len(kept) - 1}." * (len(kept) > 1)
        note = note_on(found, f"It is from the log {plays[found.route.play]}, which ended well.{others}")
        return MadeTask.of(found.task.but(**own or {}), note, request.id if own else None, writes=found.route.writes)

    def finish(self, pieces: Iterable[Outcome], unanswered: int) -> Json:
        outcomes = list(pieces)
        write_records(self._output, outcomes)
        return {"made": sum(one.task is not None for one in outcomes)}
