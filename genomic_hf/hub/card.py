"""The model card, written from a saved folder's configs with its task's template."""

from __future__ import annotations

import json
from pathlib import Path

from markupsafe import Markup

from genomic_hf.architecture.releases import DEMO_NOTICE
from genomic_hf.common import formats
from genomic_hf.common.files import write_text
from genomic_hf.common.task_names import require_task
from genomic_hf.common.templates import render
from genomic_hf.hub.sources import public_name
from genomic_hf.hub.stored import StoredModel

_KINDS = {
    formats.MODEL: "model",
    formats.ADAPTER: "LoRA adapter",
    formats.HEAD: "head on frozen embeddings",
}


def write_card(folder: Path, repo_id: str | None = None) -> None:
    """Without a `repo_id`, the snippet is for running inside the folder."""
    stored = StoredModel.open(folder)
    if stored.format != formats.MODEL:
        base = public_name(stored.named_base, stored.settings.get("release"))
    else:
        base = public_name(stored.training.get("base_model"))
    card = render(
        f"tasks/{require_task(stored.task or 'next_base')}/card.md.jinja",
        kind=_KINDS[stored.format],
        is_adapter=stored.format == formats.ADAPTER,
        # Both are Hub ids or our own names, which hold no markup.
        base=base and Markup(base),
        name=Markup(json.dumps(repo_id or ".")),
        demo_notice=stored.from_demo and Markup(DEMO_NOTICE),
        config=stored.settings,
        training=stored.training,
    )
    write_text(folder / "README.md", card)
