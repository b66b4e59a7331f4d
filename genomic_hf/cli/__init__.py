"""The `genomic-hf` command. Each module parses its flags before it imports torch."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from genomic_hf import __version__
from genomic_hf.errors import InputError, exit_on_input_error, out_of_memory_advice

COMMANDS = {
    "train": "Fine-tune Evo 2 with LoRA to mark exons",
    "train-head": "Train only a head, on cached embeddings",
    "train-lm": "Train on the next base of a FASTA",
    "embed": "Fill the embedding cache",
    "evaluate": "Score a trained model against an annotation",
    "predict": "Write exons.bed and exon_probability.bw for a genome",
    "score": "Mean log-likelihood of each FASTA record",
    "labels": "Print the intervals that training would use",
    "convert": "Turn one of Arc's checkpoints into a transformers folder",
    "verify": "Check a release against Arc's published loss",
    "plan": "Show the memory needed, and the command that fits",
    "push": "Upload a trained model to the Hub",
}


def main(argv: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if argv is None else argv)
    if words and words[0].startswith("--local_rank="):  # from the deepspeed launcher
        del words[0]
    command = words[0] if words else "--help"
    if isinstance(sys.stdout, io.TextIOWrapper):  # Names must survive an ASCII locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    with exit_on_input_error(), out_of_memory_advice():
        if command == "--version":
            print(__version__)
        elif command in ("-h", "--help"):
            lines = (f"  {name:<12}{text}" for name, text in COMMANDS.items())
            print("usage: genomic-hf COMMAND [flags], or COMMAND --help\n", *lines, sep="\n")
        elif command in COMMANDS:
            _run(command, words[1:])
        else:
            raise InputError(f"Unknown command {command!r}. Choose from {', '.join(COMMANDS)}.")


def _run(command: str, argv: list[str]) -> None:
    try:
        import_module(f"genomic_hf.cli.{command.replace('-', '_')}").main(argv)
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise SystemExit(141) from None
