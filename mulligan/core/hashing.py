"""Derives ids and seeds from content, so that they are the same in any order of work and in any process."""

import hashlib
import json
import random

from pydantic_core import to_jsonable_python


def digest(*parts: object) -> str:
    text = json.dumps(parts, sort_keys=True, default=to_jsonable_python)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def seed_of(*parts: object) -> int:
    return int(digest(*parts), 16) % 2**31


def rng_of(*parts: object) -> random.Random:
    return random.Random(digest(*parts))
