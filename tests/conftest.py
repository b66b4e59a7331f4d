"""Every test runs in a folder of its own, with private caches and the Hub on loopback."""

import gc
import os
import tempfile
from pathlib import Path

import pytest
from hub_server import TOKEN, Hub

HUB, HOME = Hub(), tempfile.TemporaryDirectory()
for variable in ("HF_HUB_OFFLINE", "HF_TOKEN", "HF_HUB_CACHE", "GENOMIC_HF_CACHE"):
    os.environ.pop(variable, None)
os.environ.setdefault("HIDDEN_GPUS", os.environ.get("CUDA_VISIBLE_DEVICES", "0"))  # for tests/gpu
os.environ.update(
    CUDA_VISIBLE_DEVICES="",
    HF_HOME=HOME.name,
    HF_ENDPOINT=HUB.url,
    HF_HUB_DISABLE_XET="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    NO_PROXY="127.0.0.1",
    OMP_NUM_THREADS="1",
    PYTHONPATH=str(Path(__file__).parent),
)


def pytest_collection_finish():
    gc.freeze()  # The libraries call the collector often, and it would walk all their modules.


def pytest_unconfigure():
    gc.unfreeze()  # Triton would report frozen objects as leaks.


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def hub():
    HUB.refuse_commits = False
    HUB.downloads.clear()
    return HUB


@pytest.fixture
def token(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)


@pytest.fixture
def cli(capsys):
    """Run a command in this process; returns its status and output."""
    from forked import Result, command

    def run(*argv, status=0):
        capsys.readouterr()
        try:
            command(*argv)
            code = 0
        except SystemExit as stop:
            code = stop.code
        result = Result(code, *capsys.readouterr())
        assert result.status == status, result.err
        return result

    return run


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A converted model with one block of each kind, and Vortex's random weights."""
    from samples import TINY, convert

    return convert(TINY, tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A briefly trained adapter on `demo`."""
    import forked

    folder = tmp_path_factory.mktemp("trained") / "adapter"
    forked.run(
        *("train", "--output_dir", folder, "--max_steps", 40, "--window", 512, "--layer", 2),
        *("--chromosomes", "chr1_a", "--eval_chromosomes", "chr1_d:1-60000"),
        *("--test_chromosomes", "chr1_e:1-40000", "--eval_steps", 20, "--report_to", "tensorboard"),
    )
    return folder


@pytest.fixture(scope="session")
def finder(tmp_path_factory):
    """A briefly trained gene finder on `demo`, by the example."""
    import forked

    folder = tmp_path_factory.mktemp("finder") / "adapter"
    forked.run(
        Path(__file__).parents[1] / "examples" / "train_genes.py",
        *("--chromosomes", "chr1_a:1-200000", "--eval_chromosomes", "chr1_d:1-50000"),
        *("--test_chromosomes", "chr1_e:1-30000", "--max_steps", 30, "--eval_strategy", "no"),
        *("--output_dir", folder),
        function=forked.script,
    )
    return folder
