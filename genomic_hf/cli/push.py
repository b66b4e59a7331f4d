"""Upload a trained model's weights, configs, tokenizer and card to the Hugging Face Hub."""

from dataclasses import dataclass
from pathlib import Path

from genomic_hf.flags import parse_flags, take
from genomic_hf.options import flag


@dataclass(kw_only=True)
class Options:
    private: bool = flag(False, "Make a new repository private.")
    token: str | None = flag(None, "Default: HF_TOKEN, or the one from `hf auth login`.")
    revision: str | None = flag(None, "The branch to commit to.")
    base_model: str | None = flag(None, "The Hub id of the base, if it was a local folder.")
    commit_message: str | None = flag(None, "The commit's title.")


def main(argv: list[str]) -> None:
    given = parse_flags(
        argv, [Options], __doc__, {"folder": "A run's output.", "repo_id": "USER/REPO."}
    )
    options = take(Options, given)
    from genomic_hf.models.hub import push_folder

    settings = vars(options)
    settings["private"] = options.private or None  # None leaves an organisation's default alone.
    print(f"Pushed to {push_folder(Path(given['folder']), given['repo_id'], **settings)}")
