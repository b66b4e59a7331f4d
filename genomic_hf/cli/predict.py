"""Write exons.bed and exon_probability.bw for a genome, or for regions of it."""

from dataclasses import dataclass
from pathlib import Path

from genomic_hf.errors import InputError
from genomic_hf.flags import parse_flags, take
from genomic_hf.genome.genome import Genome
from genomic_hf.genome.labels import EXAMPLE_FASTA
from genomic_hf.genome.names import NameMatcher
from genomic_hf.genome.tracks import read_regions
from genomic_hf.options import TRAINED_MODEL, DeviceOptions, FastaOptions, OutputOptions, flag


@dataclass(kw_only=True)
class Options(OutputOptions, FastaOptions):
    regions: str | None = flag(None, "A BED file, or names and name:start-end with commas.")
    chromosomes: str | None = flag(None, "The same as --regions.")


def main(argv: list[str]) -> None:
    given = parse_flags(argv, [Options, DeviceOptions], __doc__, TRAINED_MODEL)
    options, device = take(Options, given), take(DeviceOptions, given)
    if options.regions and options.chromosomes:
        raise InputError("Give either --regions or --chromosomes.")
    genome = Genome.from_fasta(options.fasta or EXAMPLE_FASTA)
    matcher, regions = NameMatcher(genome, options.aliases), options.regions or options.chromosomes
    spans = (
        read_regions(regions, matcher)
        if regions
        else list(map(genome.whole, range(len(genome.names))))
    )
    if not any(map(genome.known_bases, spans)):
        raise InputError("The regions hold only N.")
    from genomic_hf.inference.loading import load_predictor
    from genomic_hf.inference.prediction import OUTPUTS, write_prediction
    from genomic_hf.ranks import is_main, note_once

    folder: Path = options.folder("predictions", OUTPUTS)
    note_once(
        *matcher.take_notes(),
        *["No --fasta was given, so this is the example."] * (not options.fasta),
    )
    predictor, config = load_predictor(given["model"], device)
    assert config.exon_calibration is not None
    count = write_prediction(predictor, config.exon_calibration, genome, spans, folder)
    if is_main():
        print(f"{count:,} exons in {folder / OUTPUTS[0]}; probabilities in {folder / OUTPUTS[1]}.")
