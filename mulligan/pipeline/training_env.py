"""Reset, step and reward, for a trainer other than Mulligan's."""

from collections.abc import Sequence

from pydantic import BaseModel

from mulligan.core.errors import MulliganError
from mulligan.core.files import AnyPath
from mulligan.core.recipe import AgentSettings
from mulligan.core.recipe_file import load_recipe
from mulligan.core.records import Json, Turn
from mulligan.envs.catalog import load_domains
from mulligan.models.messages import read_call
from mulligan.rollout.episode import LiveEpisode
from mulligan.rollout.reward import reward
from mulligan.rollout.starts import Starts


def _turn(message: Json | BaseModel) -> Turn:
    message = message.model_dump() if isinstance(message, BaseModel) else message
    if not isinstance(message, dict) or message.get("role", "assistant") != "assistant":
        raise MulliganError('step takes an assistant message, such as {"role": "assistant", "content": "Done."}')
    text = message.get("content") or ""
    try:
        made = [call["function"] for call in message.get("tool_calls") or ()]
        return Turn(text=text, calls=tuple(read_call(call["name"], call["arguments"]) for call in made))
    except ValueError:
        return Turn(text=text, malformed="a tool call's arguments are not a JSON object")


class TrainingEpisode:
    """One episode, with a state of its own."""

    def __init__(self, start: LiveEpisode, limits: AgentSettings) -> None:
        self._start, self._live, self._limits = start, start.fork(), limits

    @property
    def messages(self) -> list[Json]:
        """The conversation so far, in OpenAI's form."""
        return self._live.view.messages

    @property
    def tools(self) -> list[Json]:
        """The schemas of the tools on offer, in OpenAI's form."""
        return self._live.view.tools

    @property
    def done(self) -> bool:
        """True once the episode has ended, and so has its reward."""
        return self._live.ending is not None

    def step(self, message: Json | BaseModel) -> list[Json]:
        """Play an assistant message in OpenAI's form. Returns those that follow it: results, or the user's reply."""
        if self.done:
            raise MulliganError("the episode is over; reset for another")
        known = len(self.messages)
        self._live.play(_turn(message))
        self._live.keep_to(self._limits)
        return self.messages[known + 1 :]

    @property
    def reward(self) -> float:
        """The one that GRPO trains on. It is known only at the end."""
        if not self.done:
            raise MulliganError("an episode has its reward once it is done")
        return reward(self._live, self._start)


class TrainingEnv:
    """A recipe's training tasks with their faults, as GRPO meets them.

    episode = TrainingEnv("recipe.yaml").reset(0)
    while not episode.done:
        episode.step(my_model(episode.messages, episode.tools))
    episode.reward
    """

    def __init__(self, recipe: AnyPath, overrides: Sequence[str] = ()) -> None:
        self._recipe = load_recipe(recipe, overrides)
        if self._recipe.world.user:
            raise MulliganError("a TrainingEnv has the scripted user alone; set world.user=null")
        load_domains(self._recipe.world.domains)
        self._starts = Starts(self._recipe, self._recipe.train.grpo.from_failure)

    def reset(self, number: int) -> TrainingEpisode:
        """A new episode. Count from 0: one number always gives the same task and fault, as a group needs."""
        if number < 0:
            raise MulliganError("episodes are numbered from 0")
        return TrainingEpisode(self._starts[number], self._recipe.agent)
