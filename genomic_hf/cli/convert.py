"""Turn a release, or a checkpoint in Arc's format, into a folder for `from_pretrained`."""

import re
from dataclasses import dataclass
from pathlib import Path

from genomic_hf.errors import InputError, note
from genomic_hf.flags import parse_flags, take
from genomic_hf.options import flag

_POSITIONALS = {
    "source": "A release's name, or a .pt file (for a split file, any of its parts).",
    "output_dir": "The folder to make.",
}


@dataclass(kw_only=True)
class Options:
    config: str | None = flag(
        None, "The Vortex YAML, or a release of the same shape. Default: the file's name says."
    )


def main(argv: list[str]) -> None:
    given = parse_flags(argv, [Options], __doc__, _POSITIONALS)
    options, source, folder = take(Options, given), given["source"], Path(given["output_dir"])
    from genomic_hf.models.convert import require_free
    from genomic_hf.models.download import convert_release
    from genomic_hf.models.releases import find_release

    require_free(folder)
    if release := find_release(source):
        if options.config:
            raise InputError(f"{source} is a release, whose config is known. Leave --config out.")
        convert_release(release, folder)
    else:
        _convert_file(Path(source).expanduser(), folder, options.config)
    print(f"Converted {source} into {folder}.")


def _convert_file(source: Path, folder: Path, described_by: str | None) -> None:
    from genomic_hf.models.arc_file import find_parts
    from genomic_hf.models.convert import convert_checkpoint
    from genomic_hf.models.download import mismatch
    from genomic_hf.models.releases import find_release
    from genomic_hf.models.vortex_config import read_vortex_config

    parts = find_parts(source)
    named = find_release(re.sub(r"\.pt(\.part[0-9]+)?$", "", source.name))
    if shaped_like := find_release(described_by) if described_by else named:
        config, fp8 = shaped_like.config(), shaped_like.needs_fp8
    elif described_by:
        config, fp8 = read_vortex_config(Path(described_by))
    else:
        raise InputError(f"{source.name} is not named after a release. Give --config VORTEX.yml.")
    config.release = None
    if named and (problem := mismatch(named, parts)):
        note(f"{source} is not Arc's {named.name}: {problem}. It is converted as your own model.")
    elif named:
        config.release, fp8 = named.name, named.needs_fp8
    convert_checkpoint(parts, folder, config, fp8)
