"""One episode of an agent that runs its own loop. Mulligan's loop treats each of the agent's calls as one turn."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress

from mulligan.core.errors import AgentError, MulliganError
from mulligan.core.records import Json, Result, Round, Turn
from mulligan.models.messages import read_call
from mulligan.rollout.episode import EpisodeLoop, LiveEpisode, Policy, View
from mulligan.rollout.explanation import why_failed
from mulligan.rollout.protocol import Advice

_Played = Future[Round | None]
"""The future round that a submitted turn becomes, or None if the episode was already over."""


class EpisodeOver(MulliganError):
    """A tool was called after its episode had ended."""

    def __init__(self) -> None:
        super().__init__("the episode is over, and no more calls are run")


class AgentEpisode(Policy):
    """The policy for one episode of an outside agent.

    The loop waits here for the agent, which may call, speak or fail from any thread.
    """

    own_loop = True

    def __init__(self, hand_over: Callable[["AgentEpisode"], Awaitable[None]], timeout: float, advice: Advice) -> None:
        """`hand_over` returns once an agent has taken the episode.

        The agent then has `timeout` seconds for each turn.
        """
        self.id = secrets.token_hex(8)
        self.messages: list[Json] = []
        self.tools: list[Json] = []
        self.verdict: Future[Json] = Future()
        self._hand_over, self._timeout, self._advice = hand_over, timeout, advice
        self._loop = asyncio.get_running_loop()
        self._waiting: asyncio.Queue[tuple[Turn | AgentError, _Played]] = asyncio.Queue()
        self._playing: _Played | None = None

    async def act(self, view: View) -> Turn:
        self.messages, self.tools = self._advice.given(view.messages), view.tools
        if self._playing is None:
            await self._hand_over(self)
        else:
            self._playing.set_result(view.rounds[-1])
        try:
            turn, self._playing = await asyncio.wait_for(self._waiting.get(), self._timeout)
        except TimeoutError:
            raise AgentError(f"The agent did nothing for {self._timeout:g} s, which is runtime.timeout.") from None
        if isinstance(turn, AgentError):
            raise turn
        return turn

    def leave(self, live: EpisodeLoop) -> None:
        assert isinstance(live, LiveEpisode)  # such an agent plays only trials
        why = why_failed(live) if live.ending else ("The evaluation was stopped.",)
        self.verdict.set_result({"passed": not why, "why": list(why)})
        if self._playing and not self._playing.done():
            self._playing.set_result(live.rounds[-1] if live.ending and not live.failure else None)
        while not self._waiting.empty():
            self._waiting.get_nowait()[1].set_result(None)

    def _submit(self, turn: Turn | AgentError) -> _Played:
        played: _Played = Future()
        played.set_running_or_notify_cancel()  # a call that was sent is run, whether or not its caller waits

        def receive() -> None:
            played.set_result(None) if self.verdict.done() else self._waiting.put_nowait((turn, played))

        if not self.verdict.done():
            with suppress(RuntimeError):  # the evaluation is over, and its loop closed
                self._loop.call_soon_threadsafe(receive)
                return played
        played.set_result(None)
        return played

    def call(self, name: str, arguments: Json) -> _Played:
        """Submits a call as the agent's next turn. Raises ValueError or TypeError unless the arguments are JSON."""
        return self._submit(Turn(calls=(read_call(name, arguments),)))

    def say(self, text: str) -> _Played:
        return self._submit(Turn(text=text))

    def fail(self, how: str) -> None:
        self._submit(AgentError(how))


def result_in(played: Round | None) -> Result:
    """Returns the result of a submitted call, or raises EpisodeOver."""
    if played is None:
        raise EpisodeOver
    return played.results[0]
