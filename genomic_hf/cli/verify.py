"""Check a release on this device against Arc's published loss and accuracy.

Example:
  genomic-hf verify evo2_7b
"""

from genomic_hf.common.errors import InputError
from genomic_hf.common.flags import parse_flags, take
from genomic_hf.common.options import DeviceOptions

LOSS_TOLERANCE, ACCURACY_TOLERANCE = 0.01, 0.5


def main(argv: list[str]) -> None:
    given = parse_flags(
        argv, [DeviceOptions], __doc__, {"model": "A release, or its converted folder."}
    )
    options, name = take(DeviceOptions, given), given["model"]
    from genomic_hf.architecture.releases import RELEASES, find_release
    from genomic_hf.inference.loading import ModelRequest
    from genomic_hf.tasks.next_base.likelihood import reference_scores
    from genomic_hf.tasks.next_base.model import Evo2ForCausalLM

    request = ModelRequest(name, options)
    release = find_release(request.stored.backbone_config().release)
    if (
        release is None
        or release.reference_loss is None
        or release.reference_accuracy_percent is None
    ):
        published = ", ".join(key for key, each in RELEASES.items() if each.reference_loss)
        raise InputError(f"Arc publishes no reference loss for {name}, only for {published}.")
    loss, accuracy = reference_scores(request.load(Evo2ForCausalLM))
    rows = (
        ("loss", loss, release.reference_loss, LOSS_TOLERANCE),
        ("accuracy %", accuracy, release.reference_accuracy_percent, ACCURACY_TOLERANCE),
    )
    print(f"{'':<12}{'here':>10}{'Arc':>10}{'allowed':>10}")
    for title, here, theirs, allowed in rows:
        print(f"{title:<12}{here:>10.4f}{theirs:>10.4f}{allowed:>10}")
    if not all(abs(here - theirs) <= allowed for _, here, theirs, allowed in rows):
        print(f"FAIL: do not trust {release.name} with these settings on this device.")
        raise SystemExit(1)
    print(f"PASS: {release.name} gives Arc's results here.")
