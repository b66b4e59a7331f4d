"""Turn a release, or a checkpoint in Arc's format, into a transformers folder.

Example:
  genomic-hf convert tuned.pt tuned --config evo2_7b_base
"""

import re
from dataclasses import dataclass
from pathlib import Path

from genomic_hf.architecture.releases import find_release
from genomic_hf.common.claims import new_folder
from genomic_hf.common.errors import InputError, note
from genomic_hf.common.flags import parse_flags, take
from genomic_hf.common.options import Flags, flag

_POSITIONALS = {
    "source": "A release's name, or a .pt file (for a split file, any of its parts).",
    "output_dir": "The folder to make.",
}


@dataclass(kw_only=True)
class Options(Flags):
    config: str | None = flag(
        None, "The Vortex YAML, or a release of the same shape. Default: the file's name says."
    )


def main(argv: list[str]) -> None:
    given = parse_flags(argv, [Options], __doc__, _POSITIONALS)
    options, source, folder = take(Options, given), given["source"], Path(given["output_dir"])
    release = find_release(source)
    if release and options.config:
        raise InputError(f"{source} is a release, whose config is known. Leave --config out.")
    with new_folder(folder) as temporary:
        if release:
            from genomic_hf.hub.download import convert_release

            convert_release(release, temporary)
        else:
            _convert_file(Path(source).expanduser(), temporary, options.config)
    print(f"Converted {source} into {folder}.")


def _convert_file(source: Path, folder: Path, described_by: str | None) -> None:
    from genomic_hf.architecture.configuration import Evo2Config
    from genomic_hf.hub.arc_file import find_parts
    from genomic_hf.hub.convert import convert_checkpoint
    from genomic_hf.hub.download import mismatch
    from genomic_hf.hub.vortex_config import read_vortex_config

    parts = find_parts(source)
    named = find_release(re.sub(r"\.pt(\.part[0-9]+)?$", "", source.name))
    if shaped_like := find_release(described_by) if described_by else named:
        config, fp8 = Evo2Config(**shaped_like.settings()), shaped_like.needs_fp8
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
