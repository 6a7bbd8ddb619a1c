"""The training methods.

A method's name is also the name of its arm, its adapter, its stage and its heading under `train`.
"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Method:
    """A training method, as the rest of the library sees it. Its trainer is in train/fitting.py."""

    name: str
    learns_from: Literal["rows", "pairs", "groups"]
    """Rows and pairs are built into `data/NAME.jsonl`. Groups of episodes are played during training."""
    curves: dict[str, str]
    """The keys of the trainer's log that the report plots, and their labels."""

    @property
    def built(self) -> bool:
        return self.learns_from != "groups"

    @property
    def paired(self) -> bool:
        return self.learns_from == "pairs"


SFT = Method("sft", "rows", {"loss": "loss"})
DPO = Method("dpo", "pairs", {"loss": "loss", "rewards/margins": "reward margin"})
GRPO = Method("grpo", "groups", {"reward": "reward", "passed": "share of episodes passed"})
METHODS = {method.name: method for method in (SFT, DPO, GRPO)}
"""The methods by name, in the order in which they can follow one another."""
CONTROL = "clean"
"""The arm that SFT trains on fault-free episodes."""
ARMS = (CONTROL, *METHODS)
LAST_FIRST = tuple(reversed(METHODS))


def method_of(arm: str) -> Method:
    return SFT if arm == CONTROL else METHODS[arm]
