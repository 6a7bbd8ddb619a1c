import pytest

BANK = """
from bank import CopiedBank, call, task


def payment(number, split):
    to = {"name": f"Payee{number}", "bank": "North"}
    calls = [call("pay", to=to, amount=number + 1)]
    return task(calls, id=f"pay-{number}", user=[f"Pay Payee{number} at North {number + 1}."], split=split)


ENVIRONMENT = CopiedBank(*(payment(n, "validation" if n < 25 else "train") for n in range(35)))
ENVIRONMENT.name = "bank"
"""
RECIPE = """
world: {domains: [payments.py], levels: [1], faults: [Lost_Reply, Timeout_Error]}
eval: {trials: 4, waste_trials: 0, stop_trials: 0}
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A folder with payments to make, and a recipe that names no model."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "payments.py").write_text(BANK)
    (tmp_path / "recipe.yaml").write_text(RECIPE)
    return tmp_path
