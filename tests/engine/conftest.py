import sys

import pytest


@pytest.fixture(scope="session")
def tau_bench(outside_data):
    """Puts tau-bench's package on the path, and leaves no bytecode in its folder."""
    if not (source := outside_data / "tau-bench" / "source").is_dir():
        pytest.skip("MULLIGAN_TEST_DATA has no tau-bench/source")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(source)
        patch.setattr(sys, "dont_write_bytecode", True)
        yield "tau_bench"
