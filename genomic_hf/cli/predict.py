"""Apply a trained model to new sequence; the model says what is written.

An exon model writes exons.bed and exon_probability.bw; a gene finder genes.gff3, proteins.faa and
cds_probability.bw; and a model of whole sequences predictions.tsv. If the command is killed, the
same command goes on from where it stopped.

Example:
  genomic-hf predict my-run --fasta new_genome.fa.gz --output_dir predictions
"""

from genomic_hf.common.flags import parse_flags, take
from genomic_hf.common.options import TRAINED_MODEL, DeviceOptions, PredictOptions


def main(argv: list[str]) -> None:
    given = parse_flags(argv, [PredictOptions, DeviceOptions], __doc__, TRAINED_MODEL)
    options, device = take(PredictOptions, given), take(DeviceOptions, given)
    from genomic_hf.inference.loading import ModelRequest
    from genomic_hf.training.task import command_for

    request = ModelRequest(given["model"], device)
    command_for(request, "predict")(request, options)
