"""`genomic-hf score`."""

from __future__ import annotations

import sys
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from genomic_hf.common.errors import InputError
from genomic_hf.common.options import DeviceOptions
from genomic_hf.common.ranks import is_main, note_once, progress_bar
from genomic_hf.common.tables import write_table
from genomic_hf.genome.genome import Genome
from genomic_hf.hub.sources import chosen_model
from genomic_hf.inference.chunks import by_length, require_fit
from genomic_hf.inference.journal import resumable
from genomic_hf.inference.loading import ModelRequest
from genomic_hf.inference.outputs import output_file
from genomic_hf.launch.memory import CHUNK
from genomic_hf.tasks.next_base.likelihood import pieces_of, record_means, start_sums
from genomic_hf.tasks.next_base.model import Evo2ForCausalLM
from genomic_hf.tasks.next_base.options import ScoreOptions

_HEADER = ("name", "length", "mean_log_likelihood")


def score_records(options: ScoreOptions, device: DeviceOptions) -> None:
    if not options.fasta:
        raise InputError("Give the records to score with --fasta.")
    genome = Genome.from_fasta(options.fasta)
    lengths = [genome.whole(index).length for index in range(len(genome.names))]
    request = ModelRequest(chosen_model(options, own_data=True), device)
    windows = _windows(lengths, options, request)
    if options.output and _holds_scores(Path(options.output).expanduser()):
        options = replace(options, overwrite_output=True)
    with output_file(options) if options.output else nullcontext() as output:
        model = request.load(Evo2ForCausalLM)
        usual = min(max(map(min, lengths, windows)), CHUNK)
        most_bases = usual * request.batch_size(model, usual)
        pieces = [
            piece
            for index, sizes in enumerate(zip(lengths, windows, strict=True))
            for reverse in (False, True)[: 1 + options.both_strands]
            for piece in pieces_of(index, reverse, *sizes)
        ]
        groups = by_length((x.end - x.start for x in pieces), most_bases, device.batch_size)
        work = genome.digests, windows, most_bases, device.batch_size, options.both_strands
        journal = request.journal(output.progress, model, *work) if output else None
        batches = ([pieces[index] for index in group] for group in groups)
        results = resumable(batches, partial(start_sums, model, genome), journal)
        rows = []
        with progress_bar("Scoring", len(lengths), "record") as bar:
            for index, value in record_means(results):
                rows.append((genome.names[index], lengths[index], value))
                bar.update()
        if is_main() and output:
            with output.text() as file:
                write_table(file, _HEADER, rows)
        elif is_main():
            write_table(sys.stdout, _HEADER, rows)


def _windows(lengths: list[int], options: ScoreOptions, request: ModelRequest) -> list[int]:
    """By default a record within the model's context is read whole."""
    config, context = request.config, request.config.max_position_embeddings
    window = options.window or config.default_window
    windows = [max(n, window) if n <= context and not options.window else window for n in lengths]
    longest = max(map(min, lengths, windows))
    require_fit(longest, request.longest_record(len(config.blocks)), "Pass a shorter --window.")
    if longest > context:
        note_once(
            f"Warning: --window is above the {context:,} bases that the model was trained on."
        )
    if longer := sum(length > own for length, own in zip(lengths, windows, strict=True)):
        beyond = "--window" if options.window else f"the model's context of {context:,} bases"
        note_once(
            f"{'' if options.window else 'Warning: '}{longer:,} records exceed {beyond}, and are "
            f"read in windows of {window:,} that overlap by half."
        )
    return windows


def _holds_scores(path: Path) -> bool:
    """This command's own earlier table, or an empty file, is replaced without a flag."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.readline(100).decode(errors="replace") in ("", "\t".join(_HEADER) + "\n")
