"""Gathers a decision's candidates. The student is asked first, and each further source only while no turn is right."""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial

from mulligan.core.errors import TooLongError
from mulligan.core.records import DEGRADED, SCRIPT, Json, Turn
from mulligan.core.waiting import looking_ahead
from mulligan.data_gen.decisions import Decision, Tried
from mulligan.data_gen.notes import Due, mentions, note_after, quotes, teaching, with_note, with_plain_errors
from mulligan.data_gen.student import IN_THE_TWIN, NOTED, REFERENCE, STUDENT, STUDENTS_OWN, UNAIDED, played_by, role_of
from mulligan.data_gen.voice import in_the_thinking_block, scripted_turn, without_comment
from mulligan.engine.base import Move
from mulligan.engine.solver import STATES_NO_VALUE
from mulligan.envs.replay.cases import episodes_in
from mulligan.importers.profile import logs_of
from mulligan.models.pool import Models
from mulligan.rollout.policies import SCRIPTED, ModelPolicy, Scripted, policy_of
from mulligan.rollout.protocol import with_notes

REPEAT, SKIP, TRAP = f"{DEGRADED}repeats-last-turn", f"{DEGRADED}skips-a-turn", f"{DEGRADED}trap"
_ANSWER_SAMPLES = 4


class Players:
    """This holds the policies that propose candidates. They live as long as the generate stage."""

    def __init__(self, models: Models) -> None:
        self.models, recipe, settings = models, models.recipe, models.recipe.generate
        self.teacher = settings.teacher and policy_of(models, played_by(settings.teacher, recipe), helps=True)
        self.greedy = self.sampled = self.resampled = None
        if recipe.asks_student:
            self.greedy = ModelPolicy(models, played_by(STUDENT, recipe))
            self.sampled = ModelPolicy(models, played_by(STUDENT, recipe), settings.temperature, "samples")
            self.resampled = ModelPolicy(models, played_by(STUDENT, recipe), settings.temperature, "more samples")

    @cached_property
    def comment(self) -> bool:
        """Whether a turn may have words beside its calls. It may not if the agent in the user's logs never does."""
        recipe = self.models.recipe
        if recipe.generate.voice == "none" or not (logs := logs_of(recipe, self.models.folder)):
            return recipe.generate.voice != "none"
        turns = (round_.turn for episode in episodes_in(logs, recipe.logs, "train") for round_ in episode.rounds)
        return any(turn.calls and turn.text.strip() for turn in turns)

    def in_voice(self, turn: Turn) -> Turn:
        return turn if self.comment else without_comment(turn, self.models.recipe)


class Gathering:
    """This collects the candidates of one decision in the order in which they come. Equal turns count once."""

    def __init__(self, players: Players, decision: Decision, counts: Counter[str]) -> None:
        self._players, self._decision, self._counts = players, decision, counts
        self._recipe, self._settings = players.models.recipe, players.models.recipe.generate
        self._turns: dict[str, tuple[str, Turn]] = {}
        self.tried: list[Tried] = []

    async def all(self, before: "Gathering | None" = None) -> list[Tried]:
        """Returns the candidates. `before` holds those of the previous decision, which may get one more from here."""
        decision, teacher = self._decision, self._players.teacher
        await self._add((source, turn) for source, turn in decision.own if source != SCRIPT)
        if self._recipe.asks_student:
            await self._ask_student()
        role = role_of(self._settings.teacher, "teacher") if self._settings.teacher else ""
        if isinstance(teacher, ModelPolicy) and (decision.view or decision.recovery) and not self._student_is_right:
            await self._ask_teacher(teacher, role)
        script = teacher
        if isinstance(teacher, ModelPolicy):  # the verified calls still come last
            script, role = SCRIPTED[SCRIPT], SCRIPT
        last = isinstance(script, Scripted) and decision.view and scripted_turn(script, decision.view)
        await self._add([*decision.own, *([(role, last)] if last else [])])
        if decision.awaits_words and not self.tried:  # the episode ends here, and a worse turn would have no pair
            return []
        erred = any(one.wrong for one in self.tried if one.source in STUDENTS_OWN)
        if decision.recovery and not erred:
            good = self._good_calls or next((one.turn for one in self.tried if one.right), Turn())
            worse = decision.degraded(good, self._settings.degradations)
            await self._add((DEGRADED + name, turn) for name, turn in worse.items())
        if decision.executed and self._settings.degradations:
            if decision.choice and decision.choice.trap and not any(map(decision.is_trap, self.tried)):
                await self._add_if_wrong(TRAP, decision.choice.view.write(Move(decision.choice.trap)))
            await self._add_repeat()
            if before and len(before._decision.rounds) == len(decision.rounds) - 1 and self._better_than_a_repeat:
                # The same two turns, with the other one right. Without this pair DPO learns to shun the call
                # itself, and answers or checks before it has done the work.
                await before._add_if_wrong(SKIP, self._better_than_a_repeat)
        return self.tried

    async def _add_repeat(self) -> None:
        """Adds the last turn's calls as a wrong turn. A model that is only taught to carry on would learn to repeat."""
        last = self._decision.rounds[-1] if self._decision.rounds else None
        if not (last and last.turn.calls) or any(one.turn.calls == last.turn.calls for one in self.tried):
            return
        await self._add_if_wrong(REPEAT, last.turn)

    async def _add_if_wrong(self, source: str, turn: Turn) -> None:
        """Adds a turn with the right turn's words, so that the two differ only in what they do.

        The turn is there only to be rejected, so it is taken back if it is sound or makes a sound turn look slow.
        """
        turns, tried = dict(self._turns), self.tried
        good = self._good_calls or Turn()
        await self._add([(source, good.but(calls=turn.calls) if turn.calls else turn)])
        if [one.wrong for one in self.tried] != [*(one.wrong for one in tried), True]:
            self._turns, self.tried = turns, tried

    @property
    def _good_calls(self) -> Turn | None:
        """The sound turn with calls whose words a worse one borrows. Those words may still need a judge."""
        sound = (one for one in self.tried if one.right or (one.verdict.playouts and not one.wrong))
        own = [one for one in sound if one.turn.calls and not one.source.startswith(DEGRADED)]
        return next((one.turn for one in own if one.right or self._recipe.generate.teacher != REFERENCE), None)

    @property
    def _better_than_a_repeat(self) -> Turn | None:
        calls = self._decision.rounds[-1].turn.calls
        if not any(calls and one.turn.calls == calls and one.wrong for one in self.tried):
            return None
        return next((one.turn for one in sorted(self.tried, key=lambda one: not one.right) if not one.wrong), None)

    @property
    def _student_is_right(self) -> bool:
        return any(one.right for one in self.tried if one.source in STUDENTS_OWN)

    async def _ask_student(self) -> None:
        """Asks the student for its greedy turn, and for samples after trouble or where that turn is not right."""
        decision, players, samples = self._decision, self._players, self._settings.student_samples
        in_a_log = self._recipe.agent.protocol == "tools" and (
            decision.recovery or any(t.calls for _, t in decision.own)
        )
        checkable = decision.executed or in_a_log
        voiced = samples > 0 and checkable
        words_due = decision.awaits_words or (voiced and self._due == "answer")
        with looking_ahead() as aside:
            with aside() if decision.recovery else nullcontext():  # there it is sampled whatever its greedy turn is
                await self._ask(players.greedy, UNAIDED, 1, when=voiced or decision.awaits_words)
                if words_due and not self._student_is_right:
                    await self._ask_in_the_twin()
            sampled = decision.recovery or (voiced and not self._student_is_right)
            await self._ask(players.sampled, UNAIDED, samples - samples // 2, when=sampled)
        if sampled:
            await self._sample_again(samples)
        if decision.awaits_words and self._due == "stop":
            await self._ask_for_a_stop()
        troubled = any(r.action.problem or any(one.status != "ok" for one in r.results) for r in decision.rounds)
        needs_note = decision.recovery or (words_due and troubled)
        if voiced and needs_note and self._settings.voice == "student" and not self._student_is_right:
            note = note_after(decision.rounds, self._due)
            turns = await self._replies(players.sampled, with_note(decision.messages, note), samples)
            silent = [turn for turn in turns if not mentions(turn, note, json.dumps(decision.messages))]
            self._counts.update(["turns_that_mention_the_note"] * (len(turns) - len(silent)))
            await self._add((NOTED, turn) for turn in silent)

    async def _ask_for_a_stop(self) -> None:
        """Asks the student what it would say if the error had been put in plain words.

        No script can supply the words of a stop, and a small model seldom makes sense of an error such as `null`.
        """
        messages = with_plain_errors(self._decision.messages, self._decision.rounds)
        await self._ask_for_words(NOTED, messages)

    async def _ask_for_words(
        self, source: str, messages: list[Json], fits: Callable[[str], bool] = lambda text: True
    ) -> None:
        """Adds the student's replies in words to other `messages`: its greedy one, then samples if none is right."""
        for model, count in ((self._players.greedy, 1), (self._players.sampled, _ANSWER_SAMPLES)):
            if not self._student_is_right:
                turns = await self._replies(model, messages, count)
                await self._add((source, one) for one in turns if not (one.calls or one.malformed) and fits(one.text))

    async def _sample_again(self, samples: int) -> None:
        """Draws the second half of the samples unless all so far are right, and twice the number if they disagree."""
        own = [one for one in self.tried if one.source == UNAIDED]
        disagree = any(one.right for one in own) and any(one.wrong for one in own)
        more = samples // 2 + samples * disagree
        await self._ask(self._players.resampled, UNAIDED, more, when=not all(one.right for one in own))

    async def _ask_teacher(self, teacher: ModelPolicy, role: str) -> None:
        """Asks the teacher, with the student's prompt and advice on how to speak. Drops a turn that quotes it."""
        decision, thinks = self._decision, self._recipe.thinking
        advice = teaching(decision.rounds, self._due, recovery=decision.recovery) if role != UNAIDED else ""
        turns = await self._replies(teacher, with_notes(decision.messages, advice), 1)
        silent = [turn for turn in turns if not quotes(turn.text, advice)]
        self._counts.update(["turns_that_mention_the_note"] * (len(turns) - len(silent)))
        await self._add((role, in_the_thinking_block(turn) if thinks else turn) for turn in silent)

    async def _ask_in_the_twin(self) -> None:
        """Asks the student for its answer in the same episode without the fault.

        A model often reports an error that has been mended, whereas its answer to the untroubled episode is true.

        A decision without a fit answer gives no row, and rows that are all calls teach a model to write again. So the
        twin is also sampled, which costs little, since the episodes of a tree share it.
        """
        view = self._decision.view
        if view and (twin := view.reference_solver.without_trouble(view.rounds)):
            shown = partial(view.reference_solver.was_shown, view.rounds)
            await self._ask_for_words(IN_THE_TWIN, replace(view, rounds=twin).messages, shown)

    @property
    def _due(self) -> Due | None:
        move = self._decision.view and self._decision.view.solver.move(self._decision.rounds)
        if not move or move.asks:
            return None
        return "stop" if move.ending == "gave_up" else move.ending or "call"

    async def _ask(self, model: ModelPolicy | None, source: str, count: int, *, when: bool) -> None:
        if when and count:
            await self._add((source, turn) for turn in await self._replies(model, self._decision.messages, count))

    async def _replies(self, model: ModelPolicy | None, messages: list[Json], count: int) -> list[Turn]:
        assert model
        try:
            return await model.replies(messages, self._decision.tools, count, self._decision.typical)
        except TooLongError:
            self._counts["prompts_too_long"] += 1
            return []

    async def _add(self, found: Iterable[tuple[str, Turn]]) -> None:
        """Adds turns and verifies all again, since with a model as finisher, regret is counted from the best turn."""
        for source, said in found:
            turn = self._players.in_voice(said)
            self._turns.setdefault(turn.model_dump_json(), (source, turn))
        if len(self._turns) == len(self.tried):
            return
        await self._players.models.let_replies_in()
        verdicts = await self._decision.verify([turn for _, turn in self._turns.values()])
        self.tried = []
        for (source, turn), verdict in zip(self._turns.values(), verdicts, strict=True):
            vouched = source == SCRIPT or (source == IN_THE_TWIN and verdict.unverified == STATES_NO_VALUE)
            self.tried.append(Tried(source, turn, replace(verdict, unverified=None) if vouched else verdict))
