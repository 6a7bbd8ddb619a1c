import pytest
from support import lines

from mulligan.core.files import write_records


@pytest.fixture
def short_copy(smoke_copy):
    """The smoke run with the rows of only six episodes and two without a fault, for tests that train on it again."""
    rows = {name: lines(smoke_copy / f"data/{name}.jsonl") for name in ("sft", "dpo")}
    kept = list(dict.fromkeys(row["trace"]["episode"] for row in rows["dpo"]))[:6]
    kept += list(dict.fromkeys(row["trace"]["episode"] for row in rows["sft"] if row["trace"]["faults"] == "none"))[:2]
    for name, every in rows.items():
        write_records(smoke_copy / f"data/{name}.jsonl", [row for row in every if row["trace"]["episode"] in kept])
    return smoke_copy
