"""Parse a command line, and any YAML file on it, into the flags that were really given."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Sequence
from dataclasses import fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NoReturn, TypeVar, get_args

from genomic_hf.errors import InputError
from genomic_hf.options import RunOptions
from genomic_hf.settings_files import read_settings

Options = TypeVar("Options")
LAST_CHECKPOINT = "last"
_TRAINER_HELP = (
    "Every TrainingArguments flag works too, such as --output_dir, --max_steps, --learning_rate, "
    "--per_device_train_batch_size, --deepspeed, --resume_from_checkpoint and --push_to_hub."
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
    if argv and argv[0].startswith("--local_rank="):  # from the deepspeed launcher
        del argv[0]
    if training and not {"-h", "--help"} & set(argv):
        parser = _training_parser(groups)
    else:
        parser = _plain_parser([*groups, *[RunOptions] * training], positionals or {})
        parser.description, parser.epilog = description, _TRAINER_HELP * training
    parser.error = _refuse  # type: ignore[method-assign]
    if "--config" in parser._option_string_actions:
        return _parse(parser, argv)
    parser.add_argument("--config", metavar="YAML", help="A file of flags.", default=None)
    if not positionals and argv and argv[0].lower().endswith((".yaml", ".yml", ".json")):
        argv.insert(0, "--config")
    given = _parse(parser, argv)
    if given["config"]:
        given = _parse(parser, [*_as_argv(Path(given["config"]), parser), "--config=", *argv])
    del given["config"]
    if "target_modules" in given:
        given["target_modules"] = ",".join(given["target_modules"])
    return given


def take(group: type[Options], given: dict[str, Any]) -> Options:
    """Build one dataclass from its flags, and remove them from `given`."""
    names = [field.name for field in fields(group) if field.name in given]  # type: ignore[arg-type]
    return group(**{name: given.pop(name) for name in names})


def _training_parser(groups: Sequence[type]) -> argparse.ArgumentParser:
    from transformers import HfArgumentParser

    from genomic_hf.training.arguments import ExonTrainingArguments

    parser = HfArgumentParser([*groups, ExonTrainingArguments], allow_abbrev=False)
    for action in parser._actions:
        action.default = argparse.SUPPRESS
        if action.dest == "resume_from_checkpoint":
            action.nargs, action.const = "?", LAST_CHECKPOINT
        elif getattr(action.type, "__name__", "") == "string_to_bool":
            action.nargs, action.const = "?", True  # also for those whose default is None
        elif action.dest == "target_modules":
            action.nargs = "+"
    return parser


def _plain_parser(groups: Sequence[type], positionals: dict[str, str]) -> argparse.ArgumentParser:
    """The same dataclasses without `HfArgumentParser`, whose import brings in torch."""
    usage = " ".join(["%(prog)s", *map(str.upper, positionals), "[flags]"])
    parser = argparse.ArgumentParser(
        usage=usage, allow_abbrev=False, argument_default=argparse.SUPPRESS
    )
    for name, text in positionals.items():
        parser.add_argument(name, metavar=name.upper(), help=text)
    for field in (field for group in groups for field in fields(group)):
        options = dict(field.metadata)
        options["help"] += f" Default: {field.default}." if field.default else ""
        if field.type is bool:
            options["action"] = "store_true"
        else:
            options["type"] = (get_args(field.type) or [field.type])[0]
            options["metavar"] = "|".join(options.get("choices", "X"))
        parser.add_argument(f"--{field.name}", *options.pop("aliases", ()), **options)
    return parser


def _refuse(message: str) -> NoReturn:
    raise InputError(f"{message}. See --help.")


def _parse(parser: argparse.ArgumentParser, argv: list[str]) -> dict[str, Any]:
    namespace, unknown = parser.parse_known_args(argv)
    if unknown:
        name = unknown[0].partition("=")[0]
        close = get_close_matches(name, parser._option_string_actions, 1, 0.75)
        _refuse(f"Unknown argument {name}" + (f" (did you mean {close[0]}?)" if close else ""))
    return vars(namespace)


def _as_argv(path: Path, parser: argparse.ArgumentParser) -> list[str]:
    """A file's settings as flags, so that they get the same checks."""
    argv = []
    for name, value in read_settings(path).items():
        action = parser._option_string_actions.get(f"--{name}")
        if action is None:
            argv.append(f"--{name}")
        elif isinstance(value, bool) and (action.nargs == 0 or name == "resume_from_checkpoint"):
            argv += [f"--{name}"] * value
        elif value is False and (word := {"no", "off"} & set(action.choices or ())):
            argv.append(f"--{name}={word.pop()}")  # YAML reads both as false.
        elif isinstance(value, list) and action.nargs == "+":
            argv += [f"--{name}", *map(str, value)]
        elif isinstance(value, list):
            argv.append(f"--{name}={','.join(map(str, value))}")
        elif value is not None:
            argv.append(f"--{name}={json.dumps(value) if isinstance(value, dict) else value}")
    return argv
