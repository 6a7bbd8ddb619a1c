"""Choosing a replica for a request. vLLM's own choice goes by load alone, which scatters an episode's rounds."""

from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, takewhile

_BLOCK_TOKENS, _KEPT_BLOCKS = 64, 16_384
_LEAST_SLACK = 8


class Router:
    """Sends a prompt to the replica that has lately seen the most of it, among those that are not much busier."""

    def __init__(self, replicas: int) -> None:
        self._busy = [0] * replicas
        self._seen: list[OrderedDict[int, None]] = [OrderedDict() for _ in range(replicas)]

    @contextmanager
    def route(self, prompt: Sequence[int], adapter: Hashable, samples: int = 1) -> Iterator[int]:
        """Yields the replica, which counts as busy meanwhile. Each adapter has a prefix cache of its own."""
        blocks = (tuple(prompt[at : at + _BLOCK_TOKENS]) for at in range(0, len(prompt), _BLOCK_TOKENS))
        prefixes = list(accumulate(blocks, lambda before, block: hash((before, block)), initial=hash(adapter)))[1:]
        most = min(self._busy) + max(_LEAST_SLACK, min(self._busy) // 2)

        def merit(replica: int) -> tuple[int, int]:
            return len(list(takewhile(self._seen[replica].__contains__, prefixes))), -self._busy[replica]

        chosen = max((replica for replica, busy in enumerate(self._busy) if busy <= most), key=merit)
        seen = self._seen[chosen]
        for prefix in reversed(prefixes):  # so that a prompt's end is forgotten before its start
            seen[prefix] = None
            seen.move_to_end(prefix)
        while len(seen) > _KEPT_BLOCKS:
            seen.popitem(last=False)
        self._busy[chosen] += samples
        try:
            yield chosen
        finally:
            self._busy[chosen] -= samples
