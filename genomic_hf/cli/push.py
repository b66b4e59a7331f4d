"""Upload a trained model, with its card, to the Hugging Face Hub.

Files of an earlier upload that this one lacks are removed in the same commit.

Example:
  genomic-hf push my-run USER/REPO --private
"""

from dataclasses import dataclass
from pathlib import Path

from genomic_hf.common.flags import parse_flags, take
from genomic_hf.common.options import Flags, flag


@dataclass(kw_only=True)
class Options(Flags):
    private: bool = flag(False, "Make a new repository private, and refuse a public one.")
    token: str | None = flag(None, "Default: HF_TOKEN, or the one from `hf auth login`.")
    revision: str | None = flag(None, "The branch to commit to.")
    base_model: str | None = flag(None, "The Hub id of the base, if it was a local folder.")
    commit_message: str | None = flag(None, "The commit's title.")


def main(argv: list[str]) -> None:
    given = parse_flags(
        argv, [Options], __doc__, {"folder": "A run's output.", "repo_id": "USER/REPO."}
    )
    options = take(Options, given)
    from genomic_hf.hub.upload import push_folder

    settings = vars(options)
    settings["private"] = options.private or None  # None leaves an organisation's default alone.
    print(f"Pushed to {push_folder(Path(given['folder']), given['repo_id'], **settings)}")
