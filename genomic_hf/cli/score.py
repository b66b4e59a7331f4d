"""Print the mean log-likelihood of each FASTA record, as TSV. N is read but not scored."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from genomic_hf.errors import InputError
from genomic_hf.files import write_text
from genomic_hf.flags import parse_flags, take
from genomic_hf.genome.genome import Genome
from genomic_hf.options import DeviceOptions, ModelChoice, flag, require_at_least


@dataclass(kw_only=True)
class Options(ModelChoice):
    fasta: str | None = flag(None, "The records to score.")
    both_strands: bool = flag(False, "Average each record with its reverse complement.")
    window: int | None = flag(
        None, "Most bases of context. Default: 8192, or 1024 for small models."
    )
    output: str | None = flag(None, "Write to this file, not to standard output.")


def main(argv: list[str]) -> None:
    given = parse_flags(argv, [Options, DeviceOptions], __doc__)
    options, device = take(Options, given), take(DeviceOptions, given)
    require_at_least(options, window=8)
    if not options.fasta:
        raise InputError("Give the records to score with --fasta.")
    genome = Genome.from_fasta(options.fasta)
    from genomic_hf.data.windows import batch_size_for
    from genomic_hf.inference.likelihood import record_scores
    from genomic_hf.inference.loading import load_language_model
    from genomic_hf.models.sources import chosen_model
    from genomic_hf.ranks import is_main, note_once

    model = load_language_model(chosen_model(options, own_data=True), device)
    window = options.window or model.config.default_window
    lengths = [genome.whole(index).length for index in range(len(genome.names))]
    if longer := sum(length > window for length in lengths):
        note_once(f"{longer:,} records are longer than {window:,} bases; windows overlap by half.")
    batch_size = device.batch_size or batch_size_for(min(window, max(lengths)))

    def rows() -> Iterator[str]:
        yield "name\tlength\tmean_log_likelihood\n"
        for index, value in record_scores(model, genome, window, batch_size, options.both_strands):
            shown = "NA" if math.isnan(value) else f"{value:.6f}"
            yield f"{genome.names[index]}\t{lengths[index]}\t{shown}\n"

    table = "".join(rows())
    if is_main() and options.output:
        write_text(Path(options.output), table)
    elif is_main():
        print(table, end="")
