"""Real processes, forked from one that has done the slow imports already."""

import multiprocessing
import os
import runpy
import socket
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["preloaded"])


class Result(NamedTuple):
    status: int
    out: str
    err: str


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def command(*argv):
    from genomic_hf.cli import main

    main(list(map(str, argv)))


def script(path, *argv):
    sys.argv = list(map(str, (path, *argv)))
    runpy.run_path(str(path), run_name="__main__")


class Ranks:
    """Starts `function(*args)` on each rank. With `ranks=None` it is a plain `python` process.

    A `fresh` one imports everything anew, and so sees `env` when it does.
    """

    def __init__(self, function, *args, ranks=None, env=None, fresh=False):
        context = multiprocessing.get_context("spawn") if fresh else CONTEXT
        self.logs = tempfile.TemporaryDirectory()
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": ranks}
        self.processes = []
        for rank in range(ranks or 1):
            own = shared | {"RANK": rank, "LOCAL_RANK": rank, "LOCAL_WORLD_SIZE": ranks}
            variables = {**os.environ, **(own if ranks else {}), **(env or {})}
            setup = (variables, Path.cwd(), Path(self.logs.name, str(rank)))
            self.processes.append(context.Process(target=_start, args=(setup, function, args)))
            with patch.dict(os.environ, env if fresh else {}):
                self.processes[-1].start()

    def wait(self):
        for process in self.processes:
            process.join(240)
        for process in self.processes:
            process.kill()
            process.join()
        with self.logs:
            out, err = (
                "".join(path.read_text() for path in sorted(Path(self.logs.name).glob(f"*.{name}")))
                for name in ("out", "err")
            )
        return Result(max((process.exitcode for process in self.processes), key=abs), out, err)


def run(*argv, status=0, function=command, **options):
    result = Ranks(function, *argv, **options).wait()
    assert result.status == status, result.err[-1500:]
    return result


def _start(setup, function, args):
    variables, folder, log = setup
    os.environ.clear()
    os.environ.update({name: str(value) for name, value in variables.items()})
    os.chdir(folder)
    for stream, suffix in ((sys.stdout, ".out"), (sys.stderr, ".err")):
        os.dup2(os.open(log.with_suffix(suffix), os.O_WRONLY | os.O_CREAT), stream.fileno())
    function(*args)
