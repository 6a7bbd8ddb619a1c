"""Describes a policy to evaluate."""

from dataclasses import dataclass

from mulligan.core.recipe import Recipe, Source
from mulligan.engine.retry_layers import LAYERS
from mulligan.engine.world import Layer
from mulligan.rollout.protocol import Advice

RECOVERY_PROMPT = (
    "Tools can fail, and your own earlier calls may be wrong. Read every result before you use it, and do not pass on "
    "one that is empty, stale, cut short or about something else: read again, or use another tool that gives the same. "
    "If a call is rejected, fix its name or arguments; do not send it again unchanged. Keep the wait that a rate limit "
    "asks for. A write that timed out may have happened, so follow its tool's description before you repeat it. If no "
    "safe way is left, finish what you can and then give up. Never report as done what is not."
)


@dataclass(frozen=True)
class PolicySpec:
    """A model or script to evaluate, with its recovery prompt and retry layer."""

    name: str
    """The name of the policy's results, and of their folder."""
    source: Source
    layer_name: str | None = None
    prompted: bool = False
    """Whether the policy's system prompt tells it how to recover."""

    @property
    def layer(self) -> Layer | None:
        return LAYERS[self.layer_name] if self.layer_name else None

    @property
    def text(self) -> str:
        """The policy, written as the value of `--policy`."""
        source = self.source
        short = f"{source.name}@{source.url}" if isinstance(source.url, str) else source.name
        named = short if Source.model_validate(short) == source else source.model_dump_json(exclude_none=True)
        return "+".join(filter(None, [named, "prompt" * self.prompted, self.layer_name]))

    def advice(self, recipe: Recipe) -> Advice:
        """Returns what is added to the policy's system prompt: the recovery prompt if it is `prompted`."""
        return Advice(notes=(recipe.eval.prompt or RECOVERY_PROMPT) if self.prompted else "")
