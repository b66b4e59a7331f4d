"""The `genomic-hf` command: a module here for each. They parse flags before importing torch."""

from __future__ import annotations

import io
import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

from genomic_hf import __version__
from genomic_hf.common.errors import InputError, exit_on_mistake
from genomic_hf.common.flags import without_local_rank

COMMANDS = [module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__)]


def main(argv: Sequence[str] | None = None) -> None:
    words = without_local_rank(sys.argv[1:] if argv is None else argv)
    command = words[0] if words else "--help"
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Names must survive an ASCII locale.
            stream.reconfigure(encoding="utf-8", errors="surrogateescape")
    with exit_on_mistake():
        if command == "--version":
            print(__version__)
        elif command in ("-h", "--help"):
            print("usage: genomic-hf COMMAND [flags], or COMMAND --help\n")
            for name in COMMANDS:
                print(f"  {name:<17}{str(_module(name).__doc__).splitlines()[0]}")
            print("\nTo begin, run `genomic-hf train`: it needs no files and no network.")
        elif command in COMMANDS:
            _run(command, words[1:])
        else:
            raise InputError(f"Unknown command {command!r}. Choose from {', '.join(COMMANDS)}.")


def _module(command: str) -> ModuleType:
    return import_module(f"{__name__}.{command.replace('-', '_')}")


def _run(command: str, argv: list[str]) -> None:
    try:
        _module(command).main(argv)
        sys.stdout.flush()
        if ranks := sys.modules.get("genomic_hf.common.ranks"):  # It would import torch.
            ranks.leave()
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise SystemExit(141) from None
