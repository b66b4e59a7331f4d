"""The error for a user's mistake, and how commands report it."""

from __future__ import annotations

import errno
import re
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

_OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory")
# safetensors and torch write from compiled code, and report a failure only as text.
_FAILED_WRITE = re.compile(
    "No space left on device|File too large|Disk quota exceeded|file write failed|"
    r"unexpected pos \d+ vs|iostream error|File .* cannot be opened"
)
_DISK_FULL = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_BAD_PATH = {
    errno.EACCES,
    errno.EPERM,
    errno.EROFS,
    errno.ENOTDIR,
    errno.EISDIR,
    errno.EEXIST,
    errno.ELOOP,
    errno.ENAMETOOLONG,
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


def one_line(error: BaseException) -> str:
    """Another library's message, short enough to go inside ours."""
    return " ".join(str(error).split())[:300]


def refused_pickle(name: object, error: Exception) -> InputError:
    """For the error of a restricted unpickler."""
    found = re.search(r"GLOBAL (\S+)", str(error))
    return InputError(
        f"{name} is damaged, or holds a pickled object outside the allow-list"
        f"{f' ({found[1]})' if found else ''}. Nothing in it was run."
    )


def users_message(error: Exception) -> str | None:
    """What to say of an error that the user can mend; None for any other."""
    if isinstance(error, InputError):
        return str(error)
    number = error.errno if isinstance(error, OSError) else None
    if number in _DISK_FULL or _FAILED_WRITE.search(str(error)):
        return (
            f"The disk is full, or a write failed ({one_line(error)}). What existed before is "
            "intact; free some space and run again."
        )
    if number in _BAD_PATH:
        return f"{error}. Finished files are kept; fix the cause and run again."
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
        return (
            f"Out of memory ({str(error).partition('. GPU')[0][:200]}). Lower the batch size (and "
            "raise --gradient_accumulation_steps), shorten --window, or pass --quantize nf4. In "
            "training, also try --activation_checkpointing or --deepspeed zero3_offload. "
            "`genomic-hf plan` shows what fits."
        )
    return None


@contextmanager
def exit_on_mistake() -> Iterator[None]:
    """Turn what the user can mend into a short message and exit status 2."""
    try:
        yield
    except KeyboardInterrupt:
        note("Interrupted.")
        raise SystemExit(128 + signal.SIGINT) from None
    except Exception as error:
        if (message := users_message(error)) is None:
            raise
        note(f"error: {message}")
        raise SystemExit(2) from None
