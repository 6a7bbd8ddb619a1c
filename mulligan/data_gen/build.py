"""The build stage: scored candidates to SFT rows and DPO pairs. Every one left out is counted under its reason."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from tempfile import TemporaryFile
from typing import IO

from mulligan.core.files import record_writer, write_text
from mulligan.core.folder import RunFolder
from mulligan.core.joining import episode_count, with_scores
from mulligan.core.progress import bar
from mulligan.core.recipe import Recipe
from mulligan.core.records import Episode, Json
from mulligan.data_gen.card import Makeup, data_card
from mulligan.data_gen.rows import DpoRow, Row, SftRow, prompt_columns, side
from mulligan.data_gen.selection import Cost, Scored, best, why_no_pair, why_no_target
from mulligan.importers.static_checks import History
from mulligan.models.chat import ChatFormat
from mulligan.models.sources import student_format
from mulligan.rubric.items import Rubric

OVERLONG = "longer than build.max_length"


def _trace(episode: Episode, **sides: Scored) -> Json:
    """Where a row came from. Its fields keep one type each, and none is null, so that Arrow reads them as they are."""
    faults = [fault.type for fault in episode.setup.faults] if episode.setup else []
    first = next(iter(sides.values()))
    natural = [mistake.type.value for mistake in episode.mistakes if mistake.round == first.candidate.round - 1]
    if episode.logged and not episode.rounds[first.candidate.round - 1].planted:
        history = History.of(episode, first.candidate.round)
        natural = [f"logged: {history.kind(error)}" for error in history.errors]
    trace: Json = {
        "episode": episode.id,
        "decision": first.candidate.decision,
        "workflow": episode.setup.workflow if episode.setup else "logs" if episode.logged else "imported",
        "schemas": "inferred" if episode.origin and episode.origin.inferred else "declared",
        "faults": "+".join(episode.origin.tags if episode.origin else faults) or "none",
        "natural": "+".join(dict.fromkeys(natural)) or "none",
        "recovery": first.candidate.recovery,
        "executed": first.candidate.executed,
        "judge": first.score.judge,
    }
    for name, one in sides.items():
        total = round(one.score.total or 0.0, 4)  # only scored candidates get here
        trace |= {name: one.candidate.id, f"{name}_source": one.candidate.source, f"{name}_total": total}
    return trace


class _Decision:
    """Each of its turns is tokenized once, however many rows it enters."""

    def __init__(self, episode: Episode, candidates: list[Scored], chat: ChatFormat) -> None:
        self.episode, self.candidates, self._chat = episode, candidates, chat
        self.columns = prompt_columns(episode, candidates[0].candidate.round, chat.thinking)
        self._targets: dict[str, list[int]] = {}

    @cached_property
    def _prompt_tokens(self) -> int:
        return len(Row(**self.columns).prompt_ids(self._chat))

    def side(self, one: Scored) -> list[Json]:
        return side(one.candidate.turn, one.candidate.round, self._chat.thinking)

    def target(self, one: Scored) -> list[int]:
        if one.candidate.id not in self._targets:
            self._targets[one.candidate.id] = Row(**self.columns).target_ids(self._chat, self.side(one))
        return self._targets[one.candidate.id]

    def length(self, *sides: Scored) -> int:
        return self._prompt_tokens + max(len(self.target(one)) for one in sides)


class _Builder:
    def __init__(self, recipe: Recipe, spill: IO[bytes]) -> None:
        """Pairs wait in `spill` until all are known, since the cap keeps the best of the whole run."""
        self.settings, self.rubric, self._spill = recipe.build, Rubric.load(recipe.score.rubric), spill
        self._pairs: list[tuple[int, str, int]] = []
        self.no_target: Counter[str] = Counter()
        self.no_pair: Counter[str] = Counter()

    def targets(self, decision: _Decision) -> Iterator[SftRow]:
        chosen = best(decision.candidates, self.settings)
        for one in decision.candidates:
            if reason := why_no_target(one, self.settings, chosen):
                self.no_target[reason] += 1
            elif decision.length(one) > self.settings.max_length:
                self.no_target[OVERLONG] += 1
            else:
                trace = _trace(decision.episode, completion=one)
                yield SftRow(completion=decision.side(one), trace=trace, **decision.columns)

    def add_pairs(self, decision: _Decision) -> None:
        chosen, kept = best(decision.candidates, self.settings), 0

        def order(one: Scored) -> tuple[bool, bool, str]:
            """Wrong actions come before weak words, and a player's own before made ones, for a cap to keep."""
            return self.settings.use_veto and one.cost == Cost(), one.candidate.degraded, one.candidate.id

        for rejected in sorted(decision.candidates, key=order):
            if rejected is chosen:
                continue
            reason = why_no_pair(chosen, rejected, self.settings, self.rubric) if chosen else "nothing fit to be chosen"
            if reason or chosen is None or kept == self.settings.pairs_per_decision:
                self.no_pair[reason or "over build.pairs_per_decision"] += 1
            elif decision.length(chosen, rejected) > self.settings.max_length:
                self.no_pair[OVERLONG] += 1
            elif (better := decision.target(chosen)) == (worse := decision.target(rejected)):
                self.no_pair["both sides render alike"] += 1
            else:
                lengths = {"chosen_tokens": len(better), "rejected_tokens": len(worse)}
                trace = _trace(decision.episode, chosen=chosen, rejected=rejected) | lengths
                row = DpoRow(
                    chosen=decision.side(chosen), rejected=decision.side(rejected), trace=trace, **decision.columns
                )
                self._pairs.append((kept, chosen.candidate.decision, self._spill.tell()))
                self._spill.write(row.model_dump_json().encode() + b"\n")
                kept += 1

    def capped_pairs(self) -> Iterator[DpoRow]:
        """Every decision's first pair comes before any decision's second."""
        kept = sorted(self._pairs)[: self.settings.max_pairs]
        self.no_pair += Counter({"over build.max_pairs": len(self._pairs) - len(kept)})
        for _, _, offset in kept:
            self._spill.seek(offset)
            yield DpoRow.model_validate_json(self._spill.readline())


def _decisions(folder: RunFolder, chat: ChatFormat) -> Iterator[_Decision]:
    with bar("build", episode_count(folder)) as advance:
        for episode, scored in with_scores(folder):
            decisions: dict[str, list[Scored]] = defaultdict(list)
            for candidate, score in scored:
                decisions[candidate.decision].append(Scored(candidate, score))
            yield from (_Decision(episode, candidates, chat) for candidates in decisions.values())
            advance()


def build(recipe: Recipe, folder: RunFolder) -> Json:
    chat, sft, dpo = student_format(recipe, folder), Makeup(), Makeup()
    with (
        TemporaryFile(dir=folder.root) as spill,
        record_writer(folder.rows("sft")) as write_target,
        record_writer(folder.rows("dpo")) as write_pair,
    ):
        builder = _Builder(recipe, spill)
        for decision in _decisions(folder, chat):
            for target in builder.targets(decision):
                write_target(target)
                sft.add(target)
            builder.add_pairs(decision)
        for pair in builder.capped_pairs():
            write_pair(pair)
            dpo.add(pair)
    write_text(folder.card, data_card(recipe, sft, dpo, builder.no_target, builder.no_pair))
    return {
        "sft_rows": sft.rows,
        "dpo_pairs": dpo.rows,
        "overlong": builder.no_target[OVERLONG] + builder.no_pair[OVERLONG],
        "left_out_of_sft": dict(builder.no_target),
        "left_out_of_dpo": dict(builder.no_pair),
    }
