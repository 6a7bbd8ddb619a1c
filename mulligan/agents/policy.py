"""The policy through which an evaluation plays an agent that runs its own loop."""

import threading
from typing import TYPE_CHECKING

from mulligan.agents import functions
from mulligan.agents.episode import AgentEpisode
from mulligan.core.errors import MulliganError
from mulligan.core.progress import say
from mulligan.core.recipe import Source
from mulligan.core.records import Turn
from mulligan.models.pool import Models
from mulligan.rollout.episode import Policy, View
from mulligan.rollout.protocol import Advice

if TYPE_CHECKING:
    from mulligan.agents.server import EpisodeServer


class OutsideAgent(Policy):
    """Hands each episode to the user's function or, without one, to whichever client asks the server for an episode."""

    own_loop = True

    def __init__(self, models: Models, source: Source) -> None:
        if models.recipe.agent.protocol != "tools":
            raise MulliganError(f"{source.name} calls tools itself, so agent.protocol must be tools")
        self._models, self._function = models, source.function and functions.agent_function(*source.function)
        self._started: EpisodeServer | None = None
        self._starting = threading.Lock()

    @property
    def _server(self) -> "EpisodeServer":
        from mulligan.agents.server import EpisodeServer  # MCP is an extra

        with self._starting:
            if not self._started:
                self._started = EpisodeServer(0 if self._function else self._models.recipe.runtime.port)
                self._models.callback(self._started.close)
                if not self._function:
                    say(
                        f"Serving. Each POST to {self._started.url}/next gives an episode; docs/agents.md has the rest."
                    )
            return self._started

    def for_episode(self, advice: Advice) -> AgentEpisode:
        return AgentEpisode(self._hand_over, self._models.recipe.runtime.timeout, advice)

    async def _hand_over(self, episode: AgentEpisode) -> None:
        if self._function:
            functions.start(self._function, episode, lambda: self._server.address_of(episode))
        else:
            await self._server.offer(episode)

    async def act(self, view: View) -> Turn:
        raise TypeError("an outside agent plays through for_episode")
