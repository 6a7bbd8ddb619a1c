"""The page holds its cases compressed a hundred at a time, so that it unpacks only those that are looked at."""

import base64
import json
import zlib

from mulligan.core.records import Json

PACK = 100


class Packs:
    """This list of cases only grows, and compresses each pack once it is full."""

    def __init__(self) -> None:
        self._full: list[str] = []
        self._waiting: list[Json] = []

    def add(self, case: Json) -> int:
        """Adds a case, and returns its index."""
        place = PACK * len(self._full) + len(self._waiting)
        self._waiting.append(case)
        if len(self._waiting) == PACK:
            self._full, self._waiting = self.texts, []
        return place

    @property
    def texts(self) -> list[str]:
        return [*self._full, base64.b64encode(zlib.compress(json.dumps(self._waiting).encode())).decode()]

    def __getitem__(self, place: int) -> Json:
        case: Json = json.loads(zlib.decompress(base64.b64decode(self.texts[place // PACK])))[place % PACK]
        return case
