"""The build stage turns scored candidates into SFT rows and DPO pairs, and counts why the others were left out."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import groupby
from tempfile import TemporaryFile

from mulligan.core.errors import MulliganError
from mulligan.core.files import record_writer, write_records, write_text
from mulligan.core.folder import RunFolder
from mulligan.core.hashing import seed_of
from mulligan.core.joining import episode_count, with_scores
from mulligan.core.progress import bar, say
from mulligan.core.recipe import Recipe
from mulligan.core.records import Candidate, Episode, Json, Score
from mulligan.data_gen.builder import Builder
from mulligan.data_gen.card import data_card, why_no_rows
from mulligan.data_gen.mixing import mixed_in
from mulligan.data_gen.rows import OVERLONG
from mulligan.data_gen.scored_decision import ScoredDecision
from mulligan.data_gen.selection import Scored, Selection
from mulligan.data_gen.tally import Tally
from mulligan.data_gen.traces import NO_TROUBLE, REAL_ERROR, tree_of
from mulligan.data_gen.variants import Variant
from mulligan.models.row_format import RowFormat
from mulligan.models.sources import row_format
from mulligan.rollout.policies import is_scripted
from mulligan.rubric.items import Rubric

_FEWEST_TARGETS = 0.05
"""The build fails if fewer than this share of the decisions, or of those after trouble, give a target."""


def _require_enough(tally: Tally) -> None:
    """Raises an error that lists the commonest reasons, if almost no decision gave a target."""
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


def _decisions(
    episode: Episode, scored: Iterable[tuple[Candidate, Score]], chat: RowFormat
) -> Iterator[ScoredDecision]:
    decisions: dict[str, list[Scored]] = defaultdict(list)
    for candidate, score in scored:
        decisions[candidate.decision].append(Scored(candidate, score))
    last_round = tokens = 0
    for candidates in decisions.values():
        round_ = candidates[0].candidate.round
        grows = round_ >= last_round and not chat.thinking  # a template may drop earlier reasoning
        yield (decision := ScoredDecision(episode, candidates, chat, tokens if grows else 0))
        last_round, tokens = round_, decision.least_tokens


def _originals(folder: RunFolder, chat: RowFormat) -> Iterator[ScoredDecision]:
    with bar("build", episode_count(folder)) as advance:
        for episode, scored in with_scores(folder):
            yield from _decisions(episode, scored, chat)
            advance()


def _copies(
    recipe: Recipe, folder: RunFolder, chat: RowFormat, wanted: Counter[str]
) -> Iterator[tuple[int, ScoredDecision]]:
    """Yields the decisions of the `wanted` number of renamed copies of each tree, each with its copy's number."""
    episodes = (one for one in with_scores(folder) if not one[0].control) if wanted else ()
    for name, group in groupby(episodes, lambda one: tree_of(one[0])):
        tree = list(group)
        turns = [candidate.turn for _, scored in tree for candidate, _ in scored]
        for number in range(1, wanted.pop(name, 0) + 1):
            variant = Variant([episode for episode, _ in tree], seed_of(recipe.seed, name, number), turns)
            for episode, scored in tree:
                renamed = [(candidate.but(turn=variant.turn(candidate.turn)), score) for candidate, score in scored]
                yield from ((number, decision) for decision in _decisions(variant.episode(episode), renamed, chat))


def build(recipe: Recipe, folder: RunFolder) -> Json:
    """Writes the run's SFT rows, DPO pairs, sample and data card, and returns the stage's counts."""
    chat, rubric = row_format(recipe, folder), Rubric.load(recipe.score.rubric)
    with (
        TemporaryFile(dir=folder.root) as spill,
        record_writer(folder.rows("sft")) as write_target,
        record_writer(folder.rows("dpo")) as write_pair,
        record_writer(folder.rows("twins")) if recipe.has_twins else nullcontext(id) as write_twin,
    ):
        builder = Builder(recipe, spill)
        tally = builder.tally
        for decision in _originals(folder, chat):
            selection = Selection(decision.candidates, recipe, rubric)
            if not decision.episode.control:
                builder.add(decision, selection)
            elif target := builder.target(decision, selection):
                write_twin(target)
        if turns := folder.manifest().stages["generate"].counts.get("logged_turns_too_long"):
            tally.no_target[f"turns of the logs with a history far {OVERLONG}"] += turns
        _require_enough(tally)
        for number, decision in _copies(recipe, folder, chat, builder.copies_wanted()):
            builder.add(decision, Selection(decision.candidates, recipe, rubric), number)
        for row in builder.rows():
            write_target(row)
            tally.sft.add(row)
        for row in mixed_in(recipe, chat, tally.sft.rows, tally.no_target):
            write_target(row)
            tally.mixed_in += 1
        for pair in builder.pairs():
            write_pair(pair)
            tally.dpo.add(pair)
    write_records(folder.sample, builder.sample.decisions())
    write_text(folder.card, data_card(recipe, tally))
    if (
        tally.sft.by["workflow"].keys() - {"logs"}
        and recipe.agent.protocol == "tools"
        and not tally.sft.wording[False].turns
    ):
        why = "the student gave none that was right" if recipe.asks_student else "the student was not asked"
        taught = (teacher := recipe.generate.teacher) and not is_scripted(teacher)
        say(
            f"note: no target is an answer in words, since {'no model gave one that was right' if taught else why}. To "
            f"teach a model when to stop calling tools, name a {'better ' if taught else ''}model as generate.teacher."
        )
    if (lacking := why_no_rows(tally)) and tally.sft.by["workflow"].keys() - {"logs", "imported"}:
        say(f"note: no row teaches {', '.join(lacking)}; {folder.card} says why")
    if 2 * tally.with_target[REAL_ERROR] < tally.decisions[REAL_ERROR]:
        say(
            f"note: only {tally.with_target[REAL_ERROR]:,} of the logs' {tally.decisions[REAL_ERROR]:,} real errors "
            f"give a target; {folder.card} says why"
        )
    return {
        "decisions": tally.decisions.total(),
        "sft_rows": tally.sft.rows + tally.mixed_in,
        **({"mixed_in": tally.mixed_in} if tally.mixed_in else {}),
        "dpo_pairs": tally.dpo.rows,
        **({"renamed_rows": tally.sft.renamed, "renamed_pairs": tally.dpo.renamed} if tally.sft.renamed else {}),
        "situations": dict(tally.sft.by["situation"]),
        "pairs_of_the_student_against_itself": sum(tally.dpo.against_itself.values()),
        "overlong": sum(n for why, n in (tally.no_target + tally.no_pair).items() if why.endswith(OVERLONG)),
        "left_out_of_sft": dict(tally.no_target),
        "left_out_of_dpo": dict(tally.no_pair),
    }
