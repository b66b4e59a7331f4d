"""`genomic-hf score`."""

from __future__ import annotations

import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from genomic_hf.common.errors import InputError
from genomic_hf.common.options import DeviceOptions
from genomic_hf.common.ranks import is_main, note_once
from genomic_hf.common.tables import write_table
from genomic_hf.data.windows import batch_size_for
from genomic_hf.genome.genome import Genome
from genomic_hf.hub.sources import chosen_model
from genomic_hf.inference.loading import ModelRequest
from genomic_hf.inference.outputs import output_file
from genomic_hf.tasks.next_base.likelihood import record_scores
from genomic_hf.tasks.next_base.model import Evo2ForCausalLM
from genomic_hf.tasks.next_base.options import ScoreOptions

_HEADER = ("name", "length", "mean_log_likelihood")


def score_records(options: ScoreOptions, device: DeviceOptions) -> None:
    if not options.fasta:
        raise InputError("Give the records to score with --fasta.")
    genome = Genome.from_fasta(options.fasta)
    lengths = [genome.whole(index).length for index in range(len(genome.names))]
    request = ModelRequest(chosen_model(options, own_data=True), device)
    window = options.window or request.config.default_window
    batch_size = device.batch_size or batch_size_for(min(window, max(lengths)))
    if options.output and _holds_scores(Path(options.output).expanduser()):
        options = replace(options, overwrite_output=True)
    with output_file(options) if options.output else nullcontext() as output:
        model = request.load(Evo2ForCausalLM)
        if longer := sum(length > window for length in lengths):
            note_once(f"{longer:,} records exceed {window:,} bases; windows overlap by half.")
        work = genome.digests, window, batch_size, options.both_strands
        journal = request.journal(output.progress, model, *work) if output else None
        scores = record_scores(model, genome, window, batch_size, options.both_strands, journal)
        rows = [(genome.names[index], lengths[index], value) for index, value in scores]
        if is_main() and output:
            with output.text() as file:
                write_table(file, _HEADER, rows)
        elif is_main():
            write_table(sys.stdout, _HEADER, rows)


def _holds_scores(path: Path) -> bool:
    """This command's own earlier table, or an empty file, is replaced without a flag."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.readline(100).decode(errors="replace") in ("", "\t".join(_HEADER) + "\n")
