"""Which tasks there are, without importing any."""

from __future__ import annotations

from pathlib import Path

from genomic_hf.common.errors import InputError

TASK_NAMES = sorted(path.parent.name for path in Path(__file__).parents[1].glob("tasks/*/task.py"))


def require_task(name: str) -> str:
    """For a name that was read from a model's files."""
    if name not in TASK_NAMES:
        raise InputError(
            f"The model is for the task {name!r}, and this genomic_hf knows "
            f"{', '.join(TASK_NAMES)}. Upgrade genomic_hf."
        )
    return name
