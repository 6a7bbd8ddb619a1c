"""The memory suite, after BenchTrace: it tests whether showing a model a failure keeps it out of the same trap."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product
from typing import Literal

from mulligan.core.concurrency import together
from mulligan.core.errors import TooLongError
from mulligan.core.hashing import digest, rng_of
from mulligan.core.job import JournalEntry
from mulligan.core.methods import METHODS
from mulligan.core.recipe import MemoryKind
from mulligan.core.records import Json, Record, Setup
from mulligan.eval.drills import Drill
from mulligan.eval.intervals import Estimate, Sample, clustered
from mulligan.eval.policy_spec import PolicySpec
from mulligan.eval.suites.suite import Suite
from mulligan.models.pool import Models
from mulligan.papers.failures import failing_setups, failure_of, similar
from mulligan.papers.transcripts import request_of, tool_list, transcript
from mulligan.rollout.episode import LiveEpisode
from mulligan.rollout.prefix import stage
from mulligan.rollout.protocol import Advice
from mulligan.rollout.sampling import clean_setups

_TAUGHT = tuple(METHODS)  # trained models get no memory, since their lesson is in their weights
_LESSON = "You did this job.\n\n{tools}\n\n{episode}\n\nWrite a lesson for your later jobs, in one or two sentences."
_TYPICAL_LESSON = "When a call fails, read its error and change the call before going on. Never pass on a guess."


class Cell(Record):
    """One condition of the memory suite.

    `memory` is how the earlier episodes are shown, `distance` is how many episodes ago the failure was, and `proximity`
    is how near that failure is to the drill, as in `similar`.
    """

    memory: MemoryKind
    distance: int
    proximity: Literal[1, 2, 3]


class CellResult(Record):
    """The result of one drill under one condition."""

    cell: Cell
    avoided: bool | None
    """Whether the model avoided the trap. It is None if the memory and the drill did not fit the model's context."""


class Drilled(Record):
    """The results of one drill under every condition."""

    setup: Setup
    trap: str
    cells: list[CellResult]
    """The result in each cell. Cells are left out if no failure with this trap exists at their proximity."""


@dataclass(frozen=True)
class _Earlier:
    """An earlier episode as text. All the cells of a drill share it."""

    tools: str
    told: str

    @classmethod
    def of(cls, live: LiveEpisode) -> "_Earlier":
        view, outcome = live.view, "the job was done" if live.outcome.passed else "the last step was a mistake"
        return cls(tool_list(view.schemas), f"{transcript(request_of(view.solver), live.rounds)}\nOutcome: {outcome}.")


def most_alike(query: str, texts: list[str]) -> str:
    """Returns the text that is most similar to the query, by the cosine of their TF-IDF vectors."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectors = TfidfVectorizer().fit_transform([query, *texts])
    return texts[int((vectors[1:] @ vectors[0].T).toarray().argmax())]


class Memory(Suite[Setup, Drilled]):
    """This suite, after BenchTrace, tests whether a failure in the prompt keeps a model out of the same trap.

    Before a drill, the model is given a memory of one episode that ended in that drill's trap, and of later fault-free
    episodes from training workflows. A cell is one combination of a kind of memory, a distance and a proximity, as the
    keys under `eval.memory` set them. A drill counts toward a proximity only if such a failure exists. The kinds of
    memory add this to the system prompt:

    - `none` adds nothing.
    - `concatenation` adds all the episodes, each with its outcome.
    - `lessons` adds a lesson that the model wrote after each episode, as in Reflexion.
    - `retrieval` adds the one episode that is most like the drill so far, by TF-IDF.

    `sft` and `dpo` play with `none` only, since their lesson is in the weights. To give an adapter the memories, name
    its folder as the policy. Compare a trained model's share of passed drills with that of `clean` or `base` with a
    memory.

    If any drill of a cell exceeds the model's context, the cell has no result, and says how many drills did. Nothing is
    cut, unless a server does so without telling. A memory's result is the mean of its other cells, so compare two
    memories only on the cells that both have.
    """

    name, entry = "memory", JournalEntry[Drilled]

    def __init__(self, models: Models, spec: PolicySpec) -> None:
        super().__init__(models, spec)
        self._policy, self._settings = self._model(spec.source, "policy"), models.recipe.eval.memory
        taught = not spec.source.url and spec.source.name in _TAUGHT
        kinds: tuple[MemoryKind, ...] = ("none",) if taught else self._settings.kinds
        grid = product(kinds, self._settings.distances, self._settings.proximities)
        self._cells = list(dict.fromkeys(Cell(memory=m, distance=d, proximity=p) for m, d, p in grid))
        self.width = max(1, sum(cell.memory != "none" for cell in self._cells))

    @property
    def size(self) -> int:
        return self._settings.drills

    def units(self) -> list[tuple[str, Setup]]:
        return [(digest(setup), setup) for setup in failing_setups(self._recipe, self.size)]

    @cached_property
    def _noise(self) -> list[Setup]:
        """The fault-free episodes that are put between the failure and the drill.

        They come from training workflows, so that none shows how a drill's task is done.
        """
        recipe = self._recipe.but(seed=self._recipe.eval.seed)
        return list(islice(clean_setups(recipe, "train", "noise"), 2 * max(self._settings.distances)))

    async def do(self, setup: Setup) -> Drilled:
        failure = failure_of(setup)
        assert failure
        found = {near: similar(failure, self._recipe, near) for near in self._settings.proximities}
        signals = {near: _Earlier.of(one.live) for near, one in found.items() if one}
        drawn = rng_of("noise", setup).sample(self._noise, max(self._settings.distances) - 1)
        noise = [_Earlier.of(stage(clean).finished_by_reference()) for clean in drawn]
        cells = [(cell, signals[cell.proximity]) for cell in self._cells if cell.proximity in signals]
        # Cells that have the same prompt, as all those without a memory do, share their requests.
        played = await together(self._play(failure.drill, c, [signal, *noise[: c.distance - 1]]) for c, signal in cells)
        return Drilled(setup=setup, trap=failure.trap, cells=played)

    async def _remembered(self, kind: MemoryKind, episodes: list[_Earlier], now: LiveEpisode) -> str:
        told = [episode.told for episode in episodes]
        if kind == "concatenation":
            return "\n\n".join(["Your earlier jobs, oldest first:", *told])
        if kind == "retrieval":
            query = transcript(request_of(now.view.solver), now.rounds)
            return f"The earlier job of yours that is most like this one:\n\n{most_alike(query, told)}"
        if kind == "lessons":
            asked = (_LESSON.format(tools=episode.tools, episode=episode.told) for episode in episodes)
            lessons = await together(self._policy.answer(question, _TYPICAL_LESSON) for question in asked)
            return "\n- ".join(["What you learned from earlier jobs, oldest first:", *lessons])
        return ""

    async def _play(self, drill: Drill, cell: Cell, episodes: list[_Earlier]) -> CellResult:
        try:
            remembered = await self._remembered(cell.memory, episodes, drill.frozen)
        except TooLongError:
            return CellResult(cell=cell, avoided=None)
        notes = "\n\n".join(filter(None, [self._spec.advice(self._recipe).notes, remembered]))
        player = self._policy.for_episode(Advice(notes))
        live = await drill.play(player, self._recipe.agent, self._spec.layer)
        avoided = drill.verdict(live.rounds).avoided
        return CellResult(cell=cell, avoided=None if live.ending == "too_long" or player.cramped else avoided)

    def summary(self, pieces: list[Drilled]) -> Json:
        kinds = dict.fromkeys(cell.memory for cell in self._cells)
        memories = {kind: far_of([cell for cell in self._cells if cell.memory == kind], pieces) for kind in kinds}
        return {"drills": len(pieces), "memories": memories}


def far_of(cells: list[Cell], drills: list[Drilled]) -> Json:
    """Returns the failure avoidance rate (FAR) of each cell, and the mean over the cells.

    A cell in which any drill was too long gets no rate, since the drills that did fit are the easy ones.
    """
    rows = [(drill.setup.workflow, {played.cell: played.avoided for played in drill.cells}) for drill in drills]
    sizes = Counter(cell for _, played in rows for cell in played)
    too_long = Counter(cell for _, played in rows for cell, avoided in played.items() if avoided is None)
    found = []
    for cell in cells:
        far = Estimate() if too_long[cell] else clustered(Sample.of((w, played.get(cell)) for w, played in rows))
        found.append(cell.model_dump(exclude={"memory"}) | {"far": far.model_dump(), "too_long": too_long[cell]})
    fitting = [cell for cell in cells if sizes[cell] and not too_long[cell]]
    counted = [(w, played) for w, played in rows if not played.keys().isdisjoint(fitting)]
    # Weighted so that every cell counts alike, and the counts sum to the number of drills.
    weights = {cell: len(counted) / sizes[cell] / len(fitting) for cell in fitting}
    overall = Sample.of(
        (w, (sum(weights[c] for c in fitting if played.get(c)), sum(weights[c] for c in fitting if c in played)))
        for w, played in counted
    )
    return {"far": clustered(overall).model_dump(), "cells_in_far": len(fitting), "cells": found}
