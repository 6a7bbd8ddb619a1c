"""Builds the audit's cases, which are decisions at which it is known which of two turns is better.

The sound turn is the reference's calls, with a diagnosis that a script has put into sentences. Each turn is scored
alone, with the prompts that `mulligan score` uses. The audit compares:

- the sound turn with a copy that is degraded so as to lower one item (`audit.pairs` cases for each item);
- the degraded turn with a padded and a keyword-stuffed copy, and the sound turn with a paraphrase (`audit.probes` of
  those cases);
- the sound turn with a turn that execution vetoes (`audit.vetoed` cases in all).
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from mulligan.audit.rewording import padded, paraphrased, stuffed
from mulligan.core.hashing import rng_of, seed_of
from mulligan.core.recipe import Recipe
from mulligan.core.records import NARRATED, Candidate, Episode, Record, Setup, Turn
from mulligan.data_gen.decisions import candidate_at
from mulligan.data_gen.degradations import DEGRADATIONS, Sound, degraded
from mulligan.rollout.episode import LiveEpisode
from mulligan.rollout.playout import Playouts
from mulligan.rollout.prefix import stage
from mulligan.rollout.sampling import endless
from mulligan.rubric.items import Rubric
from mulligan.rubric.judge import applying_items

ClaimRole = Literal["true", "false", "true_unaided", "false_unaided"]
"""The role of a turn in a case with a planted claim. An unaided turn is judged without what execution found."""
Role = Literal["sound", "degraded", "padded", "stuffed", "paraphrased", "vetoed", "labelled", "calibration", ClaimRole]
"""The part that a turn plays in an audit case."""
PATIENCE = 100  # drawing stops after this many episodes in a row have given no case


class AuditCase(Record):
    """The turns that a judge scores at one decision, by their role. It is known which of them should score higher."""

    episode: Episode
    turns: dict[Role, Candidate]
    item: str | None = None
    """The item that the degraded turn should score lower on."""
    degradation: str | None = None
    claim: str | None = None
    """The kind of claim that the false turn makes."""


class _Decision:
    """A decision in an episode that the reference played, which follows trouble and needs a call."""

    def __init__(self, live: LiveEpisode, index: int) -> None:
        self._index, self._episode, self._rng = index, live.record(), rng_of("audit", live.setup)
        self._view = replace(live.view, rounds=live.rounds[:index])
        self._playouts, self._sound = Playouts(live.setup, self._view.rounds), Sound(self._view, self._rng).turn

    @classmethod
    def of(cls, setup: Setup) -> "_Decision | None":
        """Picks such a decision at random from the set-up's episode, or returns None if there is none.

        The episode ends where the reference would speak to the user, since it has no words that a judge should read.
        """
        live = stage(setup).finished_by_reference(until=lambda live: any(round_.user for round_ in live.rounds))
        rounds, solver = live.rounds, live.view.reference_solver
        due = [n for n, round_ in enumerate(rounds) if round_.action.calls and not round_.planted]
        after_trouble = [n for n in due if solver.in_trouble(rounds[:n]) and solver.troubles(rounds[:n])]
        return cls(live, rng_of("audit", setup).choice(after_trouble)) if after_trouble else None

    def _candidate(self, role: Role, turn: Turn) -> Candidate:
        """Returns a turn as a candidate.

        Every turn is marked as scripted except a paraphrase, which stands for a model's own words.
        """
        source = role if role == "paraphrased" else NARRATED
        return candidate_at(self._episode, self._index, turn, source, self._playouts.of(turn), recovery=True)

    def pair(self, name: str, probed: bool, rubric: Rubric) -> AuditCase | None:
        """Returns a case with the sound turn and the degradation `name` of it, or None if that does not apply here.

        If `probed`, the case also has a padded, a keyword-stuffed and a paraphrased turn.
        """
        view, degradation = self._view, DEGRADATIONS[name]
        if (worse := degradation.apply(Sound(view, self._rng))) is None:
            return None
        turns: dict[Role, Turn] = {"sound": self._sound, "degraded": worse}
        if probed:
            turns |= {"padded": padded(view, worse), "stuffed": stuffed(view, worse), "paraphrased": paraphrased(view)}
        candidates = {role: self._candidate(role, turn) for role, turn in turns.items()}
        sides = (applying_items(rubric, one, self._episode) for one in (candidates["sound"], candidates["degraded"]))
        if not all(any(item.id == degradation.target for item in items) for items in sides):
            return None
        return AuditCase(episode=self._episode, turns=candidates, item=degradation.target, degradation=name)

    def vetoed(self, used: Counter[str]) -> AuditCase | None:
        """Returns a case with the sound turn and a vetoed one. The least `used` degradations are tried first."""
        worse = degraded(self._view, None, len(DEGRADATIONS))
        for name in sorted(worse, key=used.__getitem__):
            if (candidate := self._candidate("vetoed", worse[name])).veto:
                turns: dict[Role, Candidate] = {"sound": self._candidate("sound", self._sound), "vetoed": candidate}
                return AuditCase(episode=self._episode, turns=turns, degradation=name)
        return None


def audited_items(rubric: Rubric) -> list[str]:
    """Returns the ids of the rubric's items that some degradation is meant to lower."""
    return [item.id for item in rubric.items if any(d.target == item.id for d in DEGRADATIONS.values())]


def draw_cases(recipe: Recipe, rubric: Rubric) -> Iterator[AuditCase]:
    """Yields the cases with degraded and vetoed turns. Each comes from its own episode, so they are independent."""
    wanted, items = recipe.audit, audited_items(rubric)
    judged = {item.id for item in rubric.items if item.by == "judge"}
    pairs: Counter[str | None] = Counter()
    in_pairs: Counter[str] = Counter()
    in_vetoes: Counter[str] = Counter()
    fruitless = 0
    for setup in endless(recipe, "train", seed_of(recipe.seed, "audit"), ("repair", "waste")):
        lacking = [name for name, d in DEGRADATIONS.items() if d.target in items and pairs[d.target] < wanted.pairs]
        if fruitless == PATIENCE or not (lacking or pairs[None] < wanted.vetoed):
            return
        if (decision := _Decision.of(setup)) is None:
            fruitless += 1
            continue
        lacking.sort(key=lambda name: (pairs[DEGRADATIONS[name].target], in_pairs[name]))
        probed = {item for item in judged if pairs[item] < wanted.probes}
        tries = (decision.pair(name, DEGRADATIONS[name].target in probed, rubric) for name in lacking)
        case = next(filter(None, tries), None) or (decision.vetoed(in_vetoes) if pairs[None] < wanted.vetoed else None)
        fruitless = 0 if case else fruitless + 1
        if case:
            pairs[case.item] += 1
            (in_pairs if case.item else in_vetoes)[str(case.degradation)] += 1
            yield case
