"""Parse a command line, and any YAML file on it, into the flags that were really given."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Sequence
from dataclasses import fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from genomic_hf.errors import InputError
from genomic_hf.options import RunOptions
from genomic_hf.settings_files import read_settings

Options = TypeVar("Options")
LAST_CHECKPOINT = "last"
_TRAINER_HELP = (
    "Every TrainingArguments flag works too, such as --output_dir, --max_steps, --learning_rate, "
    "--per_device_train_batch_size, --deepspeed, --resume_from_checkpoint and --push_to_hub. "
)


def parse_flags(
    argv: Sequence[str] | None,
    groups: Sequence[type],
    description: str | None,
    positionals: dict[str, str] | None = None,
    training: bool = False,
) -> dict[str, Any]:
    """`groups` are dataclasses, and `positionals` map names to their help.

    Defaults are left out, since a DeepSpeed config may fill in only what no flag has set.
    """
    argv = list(sys.argv[1:] if argv is None else argv)
    positionals = positionals or {}
    if {"-h", "--help"} & set(argv):
        _print_help([*groups, *[RunOptions] * training], description, positionals, training)
    from transformers import HfArgumentParser

    if training:
        from genomic_hf.training.arguments import ExonTrainingArguments

        groups = [*groups, ExonTrainingArguments]
    parser = HfArgumentParser(groups, allow_abbrev=False, add_help=False)
    parser.error = _refuse
    for action in parser._actions:
        action.default = argparse.SUPPRESS
        if action.dest == "resume_from_checkpoint":
            action.nargs, action.const = "?", LAST_CHECKPOINT
        elif getattr(action.type, "__name__", "") == "string_to_bool":
            action.nargs, action.const = "?", True  # also for those whose default is None
        elif action.dest == "target_modules":
            action.nargs = "+"
    parser.add_argument("--config")
    if not training:
        parser.add_argument("--local_rank")  # The deepspeed launcher always passes it.
    for name in positionals:
        parser.add_argument(name)
    local_rank = [word for word in argv[:1] if word.startswith("--local_rank=")]
    argv = argv[len(local_rank) :]
    if not positionals and argv and argv[0].lower().endswith((".yaml", ".yml", ".json")):
        argv.insert(0, "--config")
    given = _parse(parser, argv)
    if config := given.pop("config"):
        given = _parse(parser, _as_argv(Path(config), parser) + ["--config", config] + argv)
        del given["config"]
    if isinstance(given.get("target_modules"), list):
        given["target_modules"] = ",".join(given["target_modules"])
    if not training:
        del given["local_rank"]
    return given


def take(group: type[Options], given: dict[str, Any]) -> Options:
    """Build one dataclass from its flags, and remove them from `given`."""
    names = [field.name for field in fields(group) if field.name in given]  # type: ignore[arg-type]
    return group(**{name: given.pop(name) for name in names})


def _refuse(message: str) -> NoReturn:
    raise InputError(f"{message}. See --help.")


def _parse(parser: argparse.ArgumentParser, argv: list[str]) -> dict[str, Any]:
    namespace, unknown = parser.parse_known_args(argv)
    if unknown:
        close = get_close_matches(
            unknown[0].partition("=")[0], parser._option_string_actions, 1, 0.75
        )
        _refuse(
            f"Unknown argument {unknown[0]}" + (f" (did you mean {close[0]}?)" if close else "")
        )
    return vars(namespace)


def _as_argv(path: Path, parser: argparse.ArgumentParser) -> list[str]:
    """A file's settings as flags, so that they get the same checks."""
    argv = []
    for name, value in read_settings(path).items():
        action = parser._option_string_actions.get(f"--{name}")
        if value is None:
            continue
        if (
            action is not None
            and action.dest == "resume_from_checkpoint"
            and isinstance(value, bool)
        ):
            argv += [f"--{name}"] * value
        elif value is False and action is not None and "no" in (action.choices or ()):
            argv.append(f"--{name}=no")  # YAML reads no and off as false.
        elif value is False and action is not None and "off" in (action.choices or ()):
            argv.append(f"--{name}=off")
        elif isinstance(value, list) and action is not None and action.nargs == "+":
            argv += [f"--{name}", *map(str, value)]
        elif isinstance(value, list):
            argv.append(f"--{name}={','.join(map(str, value))}")
        else:
            argv.append(f"--{name}={json.dumps(value) if isinstance(value, dict) else value}")
    return argv


def _print_help(
    groups: Sequence[type], description: str | None, positionals: dict[str, str], training: bool
) -> NoReturn:
    parser = argparse.ArgumentParser(
        usage=" ".join(["%(prog)s", *map(str.upper, positionals), "[flags]"]),
        description=description,
        epilog=_TRAINER_HELP * training + "--config FILE reads flags from YAML.",
    )
    for name, text in positionals.items():
        parser.add_argument(name.upper(), help=text)
    for field in (field for group in groups for field in fields(group)):
        text = field.metadata["help"] + (f" Default: {field.default}." if field.default else "")
        if field.type is bool:
            parser.add_argument(f"--{field.name}", action="store_true", help=text)
        else:
            choices = field.metadata.get("choices")
            parser.add_argument(f"--{field.name}", help=text, metavar="|".join(choices or "X"))
    parser.print_help()
    raise SystemExit(0)
