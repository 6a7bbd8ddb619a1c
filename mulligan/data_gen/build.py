"""The build stage: scored candidates to SFT rows and DPO pairs. Every one left out is counted under its reason."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property
from itertools import zip_longest
from tempfile import TemporaryFile
from typing import IO, TypeVar

from mulligan.core.errors import MulliganError
from mulligan.core.files import record_writer, write_text
from mulligan.core.folder import RunFolder
from mulligan.core.hashing import digest
from mulligan.core.history import CHARACTERS_A_TOKEN, characters_in, offered
from mulligan.core.joining import episode_count, with_scores
from mulligan.core.progress import bar, say
from mulligan.core.recipe import Recipe
from mulligan.core.records import Cost, Episode, Json
from mulligan.data_gen.card import data_card
from mulligan.data_gen.mixing import mixed_in
from mulligan.data_gen.rows import CONTROL_TOKEN, GARBLED, OVERLONG, DpoRow, Row, SftRow, prompt_columns, side
from mulligan.data_gen.selection import Scored, Selection
from mulligan.data_gen.student import UNAIDED
from mulligan.data_gen.tally import Tally, against_itself
from mulligan.data_gen.traces import NO_TROUBLE, REAL_ERROR, trace_of, trouble_before
from mulligan.models.chat import ChatFormat
from mulligan.models.sources import student_format
from mulligan.rubric.items import Rubric

_T = TypeVar("_T")
_FEWEST_TARGETS = 0.05
"""The least share of the decisions, and of those after trouble, that must give a target."""


def _in_turns(*queues: Sequence[_T]) -> list[_T]:
    return [item for items in zip_longest(*queues) for item in items if item is not None]


class _Decision:
    """Each of its turns is tokenized once, however many rows it enters."""

    def __init__(self, episode: Episode, candidates: list[Scored], chat: ChatFormat, least_tokens: int) -> None:
        self.episode, self.candidates, self._chat = episode, candidates, chat
        self.least_tokens = least_tokens
        """What its prompt is known to have, from an earlier one of the episode until it has been counted."""
        self.after = trouble_before(episode, candidates[0].candidate)
        self.columns = prompt_columns(episode, candidates[0].candidate.round, chat.thinking)
        self._targets: dict[str, list[int]] = {}

    @cached_property
    def _prompt_tokens(self) -> int:
        self.least_tokens = len(Row(**self.columns).prompt_ids(self._chat))
        return self.least_tokens

    def repeats(self, one: Scored) -> bool:
        """Whether it sends the calls of the round before again."""
        calls, at = one.candidate.turn.calls, one.candidate.round
        return bool(calls and at) and calls == self.episode.rounds[at - 1].turn.calls

    def side(self, one: Scored) -> list[Json]:
        return side(one.candidate.turn, one.candidate.round, self._chat.thinking)

    def target(self, one: Scored) -> list[int]:
        if one.candidate.id not in self._targets:
            self._targets[one.candidate.id] = Row(**self.columns).target_ids(self._chat, self.side(one))
        return self._targets[one.candidate.id]

    def why_unfit(self, max_length: int, *sides: Scored) -> str | None:
        """A model's own turn was tokens before it was text. What came from a user, a tool or a log was not."""
        prompt = self.columns["prompt"]
        if self.least_tokens > max_length or characters_in(prompt) > max_length * CHARACTERS_A_TOKEN:
            return OVERLONG
        logged = [self.side(one)[0] for one in sides if self.episode.logged and not one.own]
        if self._prompt_has_control_token or self._chat.has_control_token(logged):
            return CONTROL_TOKEN
        turns, tools = [one.candidate.turn for one in sides], offered(self.episode)
        if len(sides) > 1 and any(self._chat.as_written(turn).calls != turn.calls for turn in turns):
            return "a side has parallel calls, and the chat template takes one a turn"
        if any(self._chat.garbles(self.side(one)[0], self.target(one), tools) for one in sides):
            return GARBLED
        return OVERLONG if self._prompt_tokens + max(len(self.target(one)) for one in sides) > max_length else None

    @cached_property
    def _prompt_has_control_token(self) -> bool:
        outside = [one for one in self.columns["prompt"] if self.episode.logged or one["role"] != "assistant"]
        return self._chat.has_control_token(outside)


class _Builder:
    def __init__(self, recipe: Recipe, spill: IO[bytes]) -> None:
        """Pairs wait in `spill` until all are known, since the cap keeps the best of the whole run."""
        self._settings, self._spill = recipe.build, spill
        self._balanced = recipe.generate.voice != "reference"
        self._pairs: dict[bool, list[tuple[bool, int, bool, str, int]]] = {False: [], True: []}
        """By whether `rejected` repeats a call: each pair's rank, and its place in `spill`."""
        self._seen: set[str] = set()
        self.tally = Tally()

    def targets(self, decision: _Decision, selection: Selection) -> list[SftRow]:
        rows, reasons = [], Counter[str]()
        for one in decision.candidates:
            if reason := selection.why_no_target(one) or decision.why_unfit(self._settings.max_length, one):
                reasons[reason] += 1
            else:
                trace = trace_of(decision.episode, completion=one)
                rows.append(SftRow(completion=decision.side(one), trace=trace, **decision.columns))
        if not decision.episode.control:
            self.tally.add_decision(decision.after, bool(rows), reasons)
        return rows

    def add_pairs(self, decision: _Decision, selection: Selection) -> None:
        kept, no_pair = 0, self.tally.no_pair

        def order(one: Scored) -> tuple[bool, bool, bool, bool, str]:
            """Wrong actions come before weak words, and the student's unaided turns first, for a cap to keep."""
            sound, source = self._settings.use_veto and one.candidate.cost == Cost(), one.candidate.source
            return sound, one.candidate.degraded, not one.own, source != UNAIDED, one.candidate.id

        others = [one for one in sorted(decision.candidates, key=order) if one not in selection.targets[:1]]
        repeats = [one for one in others if self._balanced and decision.repeats(one)]
        for rejected in _in_turns([one for one in others if one not in repeats], repeats):
            if (reason := selection.why_no_pair(rejected)) or kept == self._settings.pairs_per_decision:
                no_pair[reason or "over build.pairs_per_decision"] += 1
            elif reason := decision.why_unfit(self._settings.max_length, chosen := selection.targets[0], rejected):
                no_pair[reason] += 1
            elif (better := decision.target(chosen)) == (worse := decision.target(rejected)):
                no_pair["both sides render alike"] += 1
            elif (content := digest(decision.columns, better, worse)) in self._seen:
                no_pair["the same as another pair"] += 1
            else:
                lengths = {"chosen_tokens": len(better), "rejected_tokens": len(worse)}
                trace = trace_of(decision.episode, chosen=chosen, rejected=rejected) | lengths
                row = DpoRow(
                    chosen=decision.side(chosen), rejected=decision.side(rejected), trace=trace, **decision.columns
                )
                self._seen.add(content)
                harmless, repeat = self._balanced and not rejected.candidate.veto, rejected in repeats
                place = decision.episode.id if self._balanced else chosen.candidate.decision
                rank = not against_itself(trace), 0 if repeat else kept, harmless, place
                self._pairs[repeat].append((*rank, self._spill.tell()))
                self._spill.write(row.model_dump_json().encode() + b"\n")
                kept += 1

    def capped_pairs(self) -> Iterator[DpoRow]:
        """Pairs that reject a repeated call take turns with the others, most of which reject stopping too soon.

        Of each kind the student against itself comes first, and every decision's first pair before any second.
        """
        pairs = _in_turns(*map(sorted, self._pairs.values()))
        kept = pairs[: self._settings.max_pairs]
        self.tally.no_pair += Counter({"over build.max_pairs": len(pairs) - len(kept)})
        for *_, offset in kept:
            self._spill.seek(offset)
            yield DpoRow.model_validate_json(self._spill.readline())


def _require_enough(tally: Tally) -> None:
    troubles = [after for after in tally.decisions if after != NO_TROUBLE]
    for which, kinds in (("decisions", list(tally.decisions)), ("decisions after trouble", troubles)):
        found, total = (sum(counts[kind] for kind in kinds) for counts in (tally.with_target, tally.decisions))
        if found < _FEWEST_TARGETS * total or not tally.decisions:
            reasons = sum((tally.why_none[kind] for kind in kinds), Counter[str]())
            listed = "; ".join(f"{count:,} {reason}" for reason, count in reasons.most_common(5)) or "there are none"
            raise MulliganError(
                f"there is nearly nothing to train on: {found:,} of {total:,} {which} give a target. "
                f"The other decisions' candidates: {listed}"
            )


def _decisions(folder: RunFolder, chat: ChatFormat) -> Iterator[_Decision]:
    with bar("build", episode_count(folder)) as advance:
        for episode, scored in with_scores(folder):
            decisions: dict[str, list[Scored]] = defaultdict(list)
            for candidate, score in scored:
                decisions[candidate.decision].append(Scored(candidate, score))
            last_round = tokens = 0
            for candidates in decisions.values():
                round_ = candidates[0].candidate.round
                grows = round_ >= last_round and not chat.thinking  # a template may drop earlier reasoning
                yield (decision := _Decision(episode, candidates, chat, tokens if grows else 0))
                last_round, tokens = round_, decision.least_tokens
            advance()


def build(recipe: Recipe, folder: RunFolder) -> Json:
    chat, rubric = student_format(recipe, folder), Rubric.load(recipe.score.rubric)
    with (
        TemporaryFile(dir=folder.root) as spill,
        record_writer(folder.rows("sft")) as write_target,
        record_writer(folder.rows("dpo")) as write_pair,
        record_writer(folder.rows("twins")) if recipe.has_twins else nullcontext(id) as write_twin,
    ):
        builder = _Builder(recipe, spill)
        tally = builder.tally
        for decision in _decisions(folder, chat):
            selection = Selection(decision.candidates, recipe, rubric)
            for target in builder.targets(decision, selection):
                (write_twin if decision.episode.control else write_target)(target)
                if not decision.episode.control:
                    tally.sft.add(target)
            if not decision.episode.control:
                builder.add_pairs(decision, selection)
        if turns := folder.manifest().stages["generate"].counts.get("logged_turns_too_long"):
            tally.no_target[f"turns of the logs with a history far {OVERLONG}"] += turns
        _require_enough(tally)
        for row in mixed_in(recipe, chat, tally.sft.rows, tally.no_target):
            write_target(row)
            tally.mixed_in += 1
        for pair in builder.capped_pairs():
            write_pair(pair)
            tally.dpo.add(pair)
    write_text(folder.card, data_card(recipe, tally))
    if (
        tally.sft.by["workflow"].keys() - {"logs"}
        and recipe.agent.protocol == "tools"
        and not tally.sft.wording[False].turns
    ):
        say(
            "note: no target is an answer in words, since the student gave none that was right. A model that cannot "
            "yet use tools needs generate.voice=reference."
        )
    if 2 * tally.with_target[REAL_ERROR] < tally.decisions[REAL_ERROR]:
        say(
            f"note: only {tally.with_target[REAL_ERROR]:,} of the logs' {tally.decisions[REAL_ERROR]:,} real errors "
            f"give a target; {folder.card} says why"
        )
    return {
        "sft_rows": tally.sft.rows + tally.mixed_in,
        **({"mixed_in": tally.mixed_in} if tally.mixed_in else {}),
        "dpo_pairs": tally.dpo.rows,
        "pairs_of_the_student_against_itself": sum(tally.dpo.against_itself.values()),
        "overlong": sum(n for why, n in (tally.no_target + tally.no_pair).items() if why.endswith(OVERLONG)),
        "left_out_of_sft": dict(tally.no_target),
        "left_out_of_dpo": dict(tally.no_pair),
    }
