"""Score a trained model on labelled data; write test_results.json and report.html.

In place of a model, a GFF or GTF from any gene finder is scored as a gene finder would be.

Example:
  genomic-hf evaluate my-run --fasta genome.fa.gz --annotation genes.gtf.gz --chromosomes 5
"""

from pathlib import Path

from genomic_hf.common.flags import parse_flags, take
from genomic_hf.common.options import TRAINED_MODEL, DeviceOptions, EvaluateOptions


def main(argv: list[str]) -> None:
    given = parse_flags(argv, [EvaluateOptions, DeviceOptions], __doc__, TRAINED_MODEL)
    options, device = take(EvaluateOptions, given), take(DeviceOptions, given)
    if (path := Path(given["model"]).expanduser()).is_file():
        from genomic_hf.tasks.genes.task import evaluate_file

        evaluate_file(path, options)
        return
    from genomic_hf.inference.loading import ModelRequest
    from genomic_hf.training.task import command_for

    request = ModelRequest(given["model"], device)
    command_for(request, "evaluate")(request, options)
