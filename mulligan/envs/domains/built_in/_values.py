"""Seeded values and checks that several domains need."""

import random

from mulligan.engine.user_code import Refusal

_NAMES = "Alice Omar Nina Victor Grace Hugo Maya Leo Sara Ivan Ruth Felix Clara Noah Vera Oscar Emma Kim Paul Rosa"
ROWS = 3
"""The number of entities of each kind.

A request is about the first, and the others are what a wrong call or result can hit.
"""


def people(rng: random.Random, count: int = ROWS) -> list[str]:
    return words(rng, _NAMES, count)


def ids(rng: random.Random, prefix: str, count: int = ROWS) -> list[str]:
    return [f"{prefix}{number}" for number in numbers(rng, count)]


def numbers(rng: random.Random, count: int = ROWS) -> list[int]:
    return rng.sample(range(10, 100), count)


def words(rng: random.Random, choices: str, count: int = ROWS) -> list[str]:
    return rng.sample(choices.split(), count)


def positive(name: str, value: int) -> int:
    if value <= 0:
        raise Refusal(f"{name} must be positive")
    return value
