import gc
import os
import pickle
import shutil
import sys
from pathlib import Path

import pytest
from filelock import FileLock

os.environ.update(
    HF_HUB_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1", GLOO_SOCKET_IFNAME="lo", TOKENIZERS_PARALLELISM="false"
)
if "PYTEST_XDIST_WORKER" in os.environ:  # the workers fill the cores, and threads that wait for one another spin
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

from support import outputs, scripted_server, served, steady_reply

from mulligan import Run
from mulligan.pipeline import training
from mulligan.train.arms import train_stage

# A new process would import the trainers for every arm. tests/train/test_own_process.py starts the real ones.
training.train_in_own_process = train_stage


def pytest_runtest_setup():
    """Training collects garbage before each model, and would walk all that imports and earlier tests have left."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """`made_once(name, make)` is what `make` returned for an empty folder, in whichever worker asked first."""
    own = tmp_path_factory.getbasetemp()
    common = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own

    def once(name, make):
        result = common / f"{name}.pickle"
        with FileLock(common / f"{name}.lock"):
            if not result.exists():
                result.write_bytes(pickle.dumps(make(tmp_path_factory.mktemp(name))))
        return pickle.loads(result.read_bytes())

    return once


@pytest.fixture(scope="session")
def smoke(made_once):
    """A finished smoke run. Tests that change it take `smoke_copy`."""

    def make(out):
        Run("smoke", out, ["runtime.dtype=float32"]).all()
        return out

    return made_once("smoke", make)


@pytest.fixture
def smoke_copy(smoke, tmp_path):
    return shutil.copytree(smoke, tmp_path / "run")


@pytest.fixture(scope="session")
def tiny(made_once):
    """The folder of a tiny random model, the same that the smoke run has."""

    def make(out):
        Run(
            "smoke",
            out,
            [
                "world.composed=0",
                "generate={voice: none, student_samples: 0, episodes: 1, stop_episodes: 0, clean_episodes: 0}",
            ],
        ).generate()
        return str(out / "tiny-random")

    return made_once("tiny", make)


@pytest.fixture(scope="session")
def unbroken(made_once):
    """The files and the requests of the `served` job, when nothing goes wrong."""

    def make(out):
        with scripted_server(steady_reply) as (url, seen):
            run = Run("smoke", out, served(url))
            run.generate()
            run.score()
        return outputs(out), seen

    return made_once("unbroken", make)


@pytest.fixture(scope="session")
def outside_data():
    if not os.environ.get("MULLIGAN_TEST_DATA"):
        pytest.skip("MULLIGAN_TEST_DATA is not set")
    return Path(os.environ["MULLIGAN_TEST_DATA"])


@pytest.fixture(scope="session")
def tau_bench(outside_data):
    """Puts tau-bench's package on the path, and leaves no bytecode in its folder."""
    if not (source := outside_data / "tau-bench" / "source").is_dir():
        pytest.skip("MULLIGAN_TEST_DATA has no tau-bench/source")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(source)
        patch.setattr(sys, "dont_write_bytecode", True)
        yield "tau_bench"
