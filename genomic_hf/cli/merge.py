"""Fold an adapter or a head into its base, giving a model that stands alone.

Example:
  genomic-hf merge my-run my-model
"""

from dataclasses import dataclass
from pathlib import Path

from genomic_hf.common.claims import new_folder
from genomic_hf.common.flags import parse_flags, take
from genomic_hf.common.options import Flags, flag

_POSITIONALS = {
    "adapter": "An adapter of any task, or a head: a folder or a Hub id.",
    "output_dir": "The folder to make.",
}


@dataclass(kw_only=True)
class Options(Flags):
    base_model: str | None = flag(None, "Where its base model now is.")
    dtype: str | None = flag(
        None,
        "float32 holds the update exactly. Default: float32 for a small model, else bfloat16.",
        choices=["bfloat16", "float32"],
    )


def main(argv: list[str]) -> None:
    given = parse_flags(argv, [Options], __doc__, _POSITIONALS)
    options, name, folder = take(Options, given), given["adapter"], given["output_dir"]
    with new_folder(Path(folder)) as temporary:
        from genomic_hf.models.adapters import save_standalone

        save_standalone(name, temporary, options.base_model, options.dtype)
    print(f"Merged {name} into {folder}.")
