"""Sharing work among the processes of one launch. Everything works in a lone process too."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from torch import distributed
from tqdm import tqdm

from genomic_hf.common.claims import Claim
from genomic_hf.common.errors import InputError, note, users_message

Item = TypeVar("Item")
Result = TypeVar("Result")


def rank() -> int:
    return (
        distributed.get_rank() if distributed.is_initialized() else int(os.environ.get("RANK", 0))
    )


def world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def is_main() -> bool:
    return rank() == 0


def note_once(*messages: str) -> None:
    if is_main():
        for message in messages:
            note(message)


def progress_bar(title: str | None, total: int, unit: str, **options: Any) -> tqdm:
    """On the main rank, if it has a title. In a log file it is redrawn seldom."""
    return tqdm(
        desc=title,
        total=total,
        unit=unit,
        unit_scale=unit == "base",
        disable=not (title and is_main()),
        mininterval=0.2 if sys.stderr.isatty() else 20,
        maxinterval=60,
        dynamic_ncols=True,
        **options,
    )


@cache
def _patient_group(world: Any) -> Any:
    """A download or a conversion can outlast the default group's time limit many times over."""
    return distributed.new_group(backend="gloo", timeout=timedelta(days=7))


def gather(value: Result) -> list[Result]:
    """Every rank's value, on every rank."""
    if world_size() == 1:
        return [value]
    values: list[Any] = [None] * world_size()
    distributed.all_gather_object(values, value, group=_patient_group(distributed.group.WORLD))
    return values


@contextmanager
def together() -> Iterator[None]:
    """All ranks leave the block at once, however long it takes; a mistake on one stops all."""
    gather(None)
    problem = None
    try:
        yield
    except Exception as error:
        problem = users_message(error)
        if problem is None or world_size() == 1:
            raise
    if problems := list(filter(None, gather(problem))):
        raise InputError(problems[0])


def on_main(function: Callable[[], Result]) -> Result:
    """Run `function` on the main rank alone, and give every rank its result."""
    result: Any = None
    with together():
        if is_main():
            result = function()
    return gather(result)[0]


@contextmanager
def claimed(folder: Path, name: str | None = None) -> Iterator[None]:
    """The main rank holds a `Claim` for the block, and a refusal stops all ranks."""
    with together():
        claim = Claim(folder, name) if is_main() else None
    try:
        yield
    finally:
        if claim:
            claim.release()


def in_turns(
    items: Iterable[Item], start: Callable[[Item], Callable[[], Result]]
) -> Iterator[tuple[Item, Result]]:
    """Deal the items out over the ranks, and give every rank all results in order.

    `start` queues an item's work and returns what collects it. The next item is started first, so
    a GPU is busy while the host works. A rank with nothing left repeats an item, since ZeRO-3
    needs all ranks in each forward pass.
    """
    items, size = iter(items), world_size()
    turns = iter(lambda: list(islice(items, size)), [])
    started = ((turn, start(turn[min(rank(), len(turn) - 1)])) for turn in turns)
    current = next(started, None)
    while current:
        (turn, collect), current = current, next(started, None)
        yield from zip(turn, gather(collect()), strict=False)


def leave() -> None:
    """After a command's success. NCCL warns of a process group that is left open."""
    if distributed.is_initialized() and distributed.get_backend() == "nccl":
        distributed.destroy_process_group()
