"""Print the mean log-likelihood of each FASTA record, as TSV.

N is read but not scored. With --output, a killed run goes on from where it stopped.

Example:
  genomic-hf score --model demo --fasta records.fa --both_strands
"""

from genomic_hf.common.flags import parse_flags, take
from genomic_hf.common.options import DeviceOptions
from genomic_hf.tasks.next_base.options import ScoreOptions


def main(argv: list[str]) -> None:
    given = parse_flags(argv, [ScoreOptions, DeviceOptions], __doc__)
    options, device = take(ScoreOptions, given), take(DeviceOptions, given)
    from genomic_hf.tasks.next_base.score import score_records

    score_records(options, device)
