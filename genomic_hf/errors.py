"""The error for a user's mistake, and how commands report it."""

from __future__ import annotations

import errno
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

_OUT_OF_MEMORY = ("out of memory", "can't allocate memory")
_USER_FIXABLE = {
    errno.ENOSPC,
    errno.EDQUOT,
    errno.EFBIG,
    errno.EACCES,
    errno.EROFS,
    errno.ENOTDIR,
    errno.EISDIR,
    errno.EEXIST,
}


class InputError(ValueError):
    """A file, flag or set-up that cannot give a right result. Commands exit 2 on it."""


def note(message: str) -> None:
    """Tell the user something on standard error, which keeps standard output for results."""
    print(message, file=sys.stderr, flush=True)


def some(names: Iterable[object], count: int = 5) -> str:
    """The first few names, for a message."""
    shown = [str(name) for name in islice(names, count + 1)]
    return ", ".join(shown[:count]) + (", ..." if len(shown) > count else "")


def refused_pickle(name: object, error: Exception) -> InputError:
    """For the error of a restricted `torch.load`."""
    found = re.search(r"GLOBAL (\S+)", str(error))
    return InputError(
        f"{name} is damaged, or holds a pickled object outside the allow-list"
        f"{f' ({found[1]})' if found else ''}. Nothing in it was run."
    )


@contextmanager
def exit_on_input_error() -> Iterator[None]:
    """Turn a user's mistake into a short message and exit status 2."""
    try:
        yield
    except InputError as error:
        note(f"error: {error}")
        raise SystemExit(2) from None
    except OSError as error:
        if error.errno not in _USER_FIXABLE:
            raise
        note(f"error: {error}. Finished files are kept; fix the cause and run again.")
        raise SystemExit(2) from None


@contextmanager
def out_of_memory_advice() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, RuntimeError) and not any(
            text in str(error) for text in _OUT_OF_MEMORY
        ):
            raise
        raise InputError(
            f"Out of memory ({str(error).partition('. GPU')[0][:200]}). Lower the batch size (and "
            "raise --gradient_accumulation_steps), shorten --window, or pass --quantize nf4. In "
            "training, also try --activation_checkpointing or --deepspeed zero3_offload. "
            "`genomic-hf plan` shows what fits."
        ) from None
