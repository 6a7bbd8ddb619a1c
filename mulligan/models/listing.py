"""What a server's list of models, at /v1/models, tells about the weights behind a name.

- vLLM gives the folder or Hub id as `root`, so other weights in the same folder do not show.
- Ollama gives the time at which the model was last pulled or created.
- llama.cpp gives `n_params` and `size`, so another tuning of the same size does not show.

Any other server is known only by the `model` in its replies. Fields that change at a restart are ignored, so that a
restart costs nothing.
"""

import asyncio
from collections.abc import Iterable
from datetime import UTC, datetime

import openai

from mulligan.core.recipe import Source
from mulligan.core.records import Json

_SECONDS = 10
_PASSING = (429, 502, 503, 504)


def _is_ollamas(card: Json) -> bool:
    """Ollama's names end in a tag, and it gives their namespace as the owner."""
    return ":" in card["id"] and card.get("owned_by") == ["library", *card["id"].split("/")][-2]


def _weights(card: Json) -> list[str]:
    """Only fields that a restart leaves alone. Except in Ollama, `created` may be the time of the request."""
    found = [str(card["root"])] if card.get("root") else []
    if _is_ollamas(card):
        found.append(f"{card['id']} as written at {datetime.fromtimestamp(card['created'], UTC):%Y-%m-%d %H:%M:%S} UTC")
    if isinstance(meta := card.get("meta"), dict) and meta.keys() >= {"n_params", "size"}:  # llama.cpp
        found.append(f"{meta['n_params']} parameters in {meta['size']} bytes")
    return found


def _described(name: str, listed: Iterable[Json]) -> str:
    cards = {card["id"]: card for card in listed}
    if card := cards.get(name) or cards.get(f"{name}:latest"):
        base = cards.get(card.get("parent"))  # of an adapter in vLLM
        return " on ".join(_weights(card) + (_weights(base) if base else []))
    # A server with one model may answer to any name.
    return ", ".join([*cards, *_weights(*cards.values())]) if len(cards) == 1 else ""


class Listing:
    """One server's word on a source's weights. It is empty where the server has no list, or the list tells nothing."""

    def __init__(self, source: Source, client: openai.AsyncOpenAI) -> None:
        self._name, self._client = source.name, client
        self._said: str | None = None
        self._begun, self._lock = 0, asyncio.Lock()

    async def last(self) -> str:
        return await self.now() if self._said is None else self._said

    async def now(self) -> str:
        """From a request that begins after this call, and that all who wait share. Only a list that tells is reread."""
        begun = self._begun
        async with self._lock:
            if self._said != "" and self._begun == begun:
                self._begun += 1
                said = await self._read()
                self._said = said or self._said or said
        return self._said or ""

    async def _read(self) -> str | None:
        """None while the server is down."""
        try:
            async with asyncio.timeout(_SECONDS):
                listed: Json = await self._client.get("models", cast_to=dict[str, object])
            return _described(self._name, listed["data"])
        except openai.APIStatusError as error:
            return None if error.status_code in _PASSING else ""
        except openai.APIConnectionError:
            return None
        except (openai.OpenAIError, TimeoutError, ValueError, TypeError, KeyError, OverflowError):
            return ""
