"""Score Arc's four test sequences on this device, and compare with the published values."""

from genomic_hf.errors import InputError
from genomic_hf.flags import parse_flags, take
from genomic_hf.options import DeviceOptions

LOSS_TOLERANCE, ACCURACY_TOLERANCE = 0.01, 0.5


def main(argv: list[str]) -> None:
    given = parse_flags(
        argv, [DeviceOptions], __doc__, {"model": "A release, or its converted folder."}
    )
    options, name = take(DeviceOptions, given), given["model"]
    from genomic_hf.inference.likelihood import reference_scores
    from genomic_hf.inference.loading import load_language_model
    from genomic_hf.models.releases import RELEASES, find_release
    from genomic_hf.models.sources import backbone_config

    release = find_release(backbone_config(name).release)
    if (
        release is None
        or release.reference_loss is None
        or release.reference_accuracy_percent is None
    ):
        published = ", ".join(key for key, each in RELEASES.items() if each.reference_loss)
        raise InputError(f"Arc publishes no reference loss for {name}, only for {published}.")
    loss, accuracy = reference_scores(load_language_model(name, options))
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
