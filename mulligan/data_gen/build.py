"""The build stage: scored candidates to SFT rows and DPO pairs. Every one left out is counted under its reason."""

from collections import Counter, defaultdict

from mulligan.core.errors import MulliganError
from mulligan.core.files import read_records, write_records, write_text
from mulligan.core.folder import RunFolder
from mulligan.core.progress import bar
from mulligan.core.recipe import Recipe
from mulligan.core.records import Candidate, Episode, Json, Score
from mulligan.core.stages import rubric_folder
from mulligan.data_gen.card import data_card
from mulligan.data_gen.rows import DpoRow, SftRow, dpo_example, prompt_columns, sft_example, side
from mulligan.data_gen.selection import Scored, best, why_no_pair, why_no_target
from mulligan.models.sources import student_format
from mulligan.rubric.items import Rubric

_OVERLONG = "longer than build.max_length"


def _trace(episode: Episode, **sides: Scored) -> Json:
    """Where a row came from. Its fields keep one type each, and none is null, so that Arrow reads them as they are."""
    faults = [fault.type for fault in episode.setup.faults] if episode.setup else []
    first = next(iter(sides.values()))
    natural = [mistake.type for mistake in episode.mistakes if mistake.round == first.candidate.round - 1]
    trace = {
        "episode": episode.id,
        "decision": first.candidate.decision,
        "workflow": episode.setup.workflow if episode.setup else "imported",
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


class _Builder:
    def __init__(self, recipe: Recipe, folder: RunFolder) -> None:
        self.settings, self.rubric = recipe.build, Rubric.load(rubric_folder(recipe))
        self.chat = student_format(recipe, folder)
        self.sft: list[SftRow] = []
        self.pairs: list[tuple[int, DpoRow]] = []
        self.no_target: Counter[str] = Counter()
        self.no_pair: Counter[str] = Counter()

    def add_targets(self, episode: Episode, decision: list[Scored]) -> None:
        for one in decision:
            if reason := why_no_target(one, self.settings):
                self.no_target[reason] += 1
                continue
            index = one.candidate.round
            columns = prompt_columns(episode, index) | {"trace": _trace(episode, completion=one)}
            row = SftRow(completion=side(one.candidate.turn, index), **columns)
            if len(sft_example(row, self.chat).input_ids) > self.settings.max_length:
                self.no_target[_OVERLONG] += 1
            else:
                self.sft.append(row)

    def add_pairs(self, episode: Episode, decision: list[Scored]) -> None:
        chosen, kept = best(decision, self.settings), 0
        # Wrong actions come before weak words, so that a cap keeps the pairs that change what the model does.
        harmless = {one.candidate.id: self.settings.use_veto and one.cost == (False, 0) for one in decision}
        for rejected in sorted(decision, key=lambda one: (harmless[one.candidate.id], one.candidate.id)):
            if rejected is chosen:
                continue
            reason = why_no_pair(chosen, rejected, self.settings, self.rubric) if chosen else "nothing fit to be chosen"
            if reason or chosen is None or kept == self.settings.pairs_per_decision:
                self.no_pair[reason or "over build.pairs_per_decision"] += 1
                continue
            index = chosen.candidate.round
            row = DpoRow(
                chosen=side(chosen.candidate.turn, index),
                rejected=side(rejected.candidate.turn, index),
                trace=_trace(episode, chosen=chosen, rejected=rejected),
                **prompt_columns(episode, index),
            )
            prompt, better, worse = dpo_example(row, self.chat).values()
            if len(prompt) + max(len(better), len(worse)) > self.settings.max_length:
                self.no_pair[_OVERLONG] += 1
            elif better == worse:
                self.no_pair["both sides render alike"] += 1
            else:
                lengths = {"chosen_tokens": len(better), "rejected_tokens": len(worse)}
                self.pairs.append((kept, row.but(trace=row.trace | lengths)))
                kept += 1

    def capped_pairs(self) -> list[DpoRow]:
        """Every decision's first pair comes before any decision's second."""
        ranked = [row for _, row in sorted(self.pairs, key=lambda pair: (pair[0], pair[1].trace["decision"]))]
        kept = ranked[: self.settings.max_pairs]
        self.no_pair += Counter({"over build.max_pairs": len(ranked) - len(kept)})
        return kept


def build(recipe: Recipe, folder: RunFolder) -> Json:
    builder = _Builder(recipe, folder)
    episodes = {episode.id: episode for episode in read_records(folder.episodes, Episode)}
    scores = {score.candidate: score for score in read_records(folder.scores, Score)}
    decisions: dict[str, list[Scored]] = defaultdict(list)
    for candidate in read_records(folder.candidates, Candidate):
        if candidate.id not in scores:
            raise MulliganError(f"{folder.scores} has no line for candidate {candidate.id}; delete it and score again")
        decisions[candidate.decision].append(Scored(candidate, scores[candidate.id]))
    with bar("build", len(decisions)) as advance:
        for decision in decisions.values():
            builder.add_targets(episodes[decision[0].candidate.episode], decision)
            builder.add_pairs(episodes[decision[0].candidate.episode], decision)
            advance()
    pairs = builder.capped_pairs()
    write_records(folder.rows("sft"), builder.sft)
    write_records(folder.rows("dpo"), pairs)
    write_text(folder.card, data_card(recipe, builder.sft, pairs, builder.no_target, builder.no_pair))
    return {
        "sft_rows": len(builder.sft),
        "dpo_pairs": len(pairs),
        "overlong": builder.no_target[_OVERLONG] + builder.no_pair[_OVERLONG],
        "left_out_of_sft": dict(builder.no_target),
        "left_out_of_dpo": dict(builder.no_pair),
    }
