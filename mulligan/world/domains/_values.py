"""Seeded values that several domains need."""

import random

_NAMES = "Alice Omar Nina Victor Grace Hugo Maya Leo Sara Ivan Ruth Felix Clara Noah Vera Oscar Emma Kim Paul Rosa"


def people(rng: random.Random, count: int) -> list[str]:
    return rng.sample(_NAMES.split(), count)


def ids(rng: random.Random, prefix: str, count: int) -> list[str]:
    return [f"{prefix}{number}" for number in rng.sample(range(10, 100), count)]


def words(rng: random.Random, choices: str, count: int) -> list[str]:
    return rng.sample(choices.split(), count)


def email(rng: random.Random, name: str) -> str:
    return f"{name.lower()}{rng.randrange(10)}@example.com"
