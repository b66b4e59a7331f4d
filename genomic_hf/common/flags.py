"""Parse a command line, and any YAML file on it, into the flags that were really given."""

from __future__ import annotations

import argparse
import json
import sys
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import fields
from difflib import get_close_matches
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NoReturn, TypeVar, get_args

from genomic_hf.common.errors import InputError
from genomic_hf.common.options import (
    REFUSED_TRAINING_FLAGS,
    USUAL_TRAINING,
    Defaults,
    RunOptions,
    check_value,
    matching_choice,
)
from genomic_hf.common.settings import Word, read_settings

Options = TypeVar("Options")


def parse_flags(
    argv: Sequence[str],
    groups: Sequence[type],
    description: str | None,
    positionals: dict[str, str] | None = None,
) -> dict[str, Any]:
    """`groups` are dataclasses, and `positionals` map names to their help."""
    return parse_given(_parser(groups, description, positionals or {}), argv)


def show_training_help(
    argv: Sequence[str], groups: Sequence[type], description: str | None, defaults: Defaults
) -> None:
    """Print help and exit if it was asked for. The real parser would import torch first."""
    if not {"-h", "--help"} & set(argv):
        return
    parser = _parser([*groups, RunOptions], description, {})
    large, small = (USUAL_TRAINING | defaults.of(is_small) for is_small in (False, True))
    rows = [
        f"  --{name:<32}{large.get(name, 'as usual')!s:<14}{value}" for name, value in small.items()
    ]
    if defaults.small_layer is not None:
        rows.append(f"  --{'layer':<32}{'as above':<14}{defaults.small_layer}")
    for name, value in defaults.small_lora.items():
        rows.append(f"  --{'lora_rank' if name == 'r' else name:<32}{'as above':<14}{value}")
    others = textwrap.fill(
        "TrainingArguments' flags work too, such as --output_dir, --max_steps, --deepspeed, "
        "--resume_from_checkpoint and --push_to_hub, but for these: "
        f"{', '.join(f'--{name}' for name in REFUSED_TRAINING_FLAGS)}.",
        80,
    )
    titles = f"{'Defaults':<36}{'Arc models':<14}small models, such as demo"
    parser.epilog = "\n".join([others, "", titles, *rows])
    parse_given(parser, ["--help"])


def add_groups(
    parser: argparse.ArgumentParser,
    groups: Sequence[type],
    to_bool: Callable[[str], bool] | None = None,
) -> None:
    """With `to_bool` a switch may be given a value, as in `HfArgumentParser`."""
    for field in {f.name: f for group in groups for f in fields(group)}.values():
        options = {"help": field.metadata["help"], "default": argparse.SUPPRESS}
        if field.default:
            options["help"] += f" Default: {field.default}."
        if field.type is not bool:
            choices = field.metadata.get("choices")
            options["type"] = (get_args(field.type) or [field.type])[0]
            options |= {"choices": choices, "metavar": "|".join(choices or "X")}
        elif to_bool:
            options |= {"type": to_bool, "nargs": "?", "const": True}
        else:
            options["action"] = "store_true"
        names = [f"--{field.name}", *field.metadata.get("aliases", ())]
        if to_bool and "_" in field.name:
            names.append(f"--{field.name.replace('_', '-')}")
        parser.add_argument(*names, **options)


def parse_given(parser: argparse.ArgumentParser, argv: Sequence[str]) -> dict[str, Any]:
    """Defaults are left out, since a DeepSpeed config may fill in only what no flag has set."""
    argv = without_local_rank(argv)
    parser.error = _refuse  # type: ignore[method-assign]
    for action in parser._actions:
        if action.choices:
            action.type = partial(matching_choice, choices=action.choices)
    if "--config" in parser._option_string_actions:
        return _parse(parser, argv)
    parser.add_argument("--config", metavar="YAML", help="A file of flags.", default=None)
    has_positionals = any(not action.option_strings for action in parser._actions)
    if not has_positionals and argv and argv[0].lower().endswith((".yaml", ".yml", ".json")):
        argv.insert(0, "--config")
    given = _parse(parser, argv)
    if given["config"]:
        from_file = _as_argv(Path(given["config"]), parser)
        given = _parse(parser, [*from_file, f"--config={given['config']}", *argv])
    del given["config"]
    return given


def is_given(argv: Sequence[str], *names: str) -> bool:
    """Whether any of these flags is on the command line or in its YAML file."""
    words = [part for word in without_local_rank(argv) for part in word.split("=", 1)]
    given = {word.removeprefix("--") for word in words if word.startswith("--")}
    for before, word in pairwise(["--config", *words]):
        if before == "--config" and Path(word).is_file():
            given |= read_settings(Path(word), as_text=True).keys()
    return not given.isdisjoint(names)


def without_local_rank(argv: Sequence[str]) -> list[str]:
    """The deepspeed launcher puts it before everything else."""
    if argv and argv[0].startswith("--local_rank="):
        return list(argv[1:])
    return list(argv)


def take(group: type[Options], given: dict[str, Any]) -> Options:
    """Build one dataclass from its flags, and remove them from `given`."""
    names = [field.name for field in fields(group) if field.name in given]  # type: ignore[arg-type]
    return group(**{name: given.pop(name) for name in names})


def passed_arguments(arguments: dict[str, Any], groups: Sequence[type]) -> dict[str, Any]:
    """Those of a function's `locals()` that are flags of the groups."""
    return {field.name: arguments[field.name] for group in groups for field in fields(group)}


def _parser(
    groups: Sequence[type], description: str | None, positionals: dict[str, str]
) -> argparse.ArgumentParser:
    program = Path(sys.argv[0]).name
    if program in ("genomic-hf", "__main__.py"):
        program = " ".join(["genomic-hf", *without_local_rank(sys.argv[1:])[:1]])
    parser = argparse.ArgumentParser(
        prog=program,
        usage=" ".join(["%(prog)s", *map(str.upper, positionals), "[flags]"]),
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    for name, text in positionals.items():
        parser.add_argument(name, metavar=name.upper(), help=text)
    add_groups(parser, groups)
    return parser


def _refuse(message: str) -> NoReturn:
    raise InputError(f"{message}. See --help.")


def _refuse_unknown(name: str, parser: argparse.ArgumentParser) -> NoReturn:
    close = get_close_matches(name, parser._option_string_actions, 1, 0.75)
    _refuse(f"Unknown argument {name}" + (f" (did you mean {close[0]}?)" if close else ""))


def _parse(parser: argparse.ArgumentParser, argv: list[str]) -> dict[str, Any]:
    namespace, unknown = parser.parse_known_args(argv)
    if unknown:
        _refuse_unknown(unknown[0].partition("=")[0], parser)
    for name, value in vars(namespace).items():
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, str):
                check_value(name, item)
    return vars(namespace)


def _as_argv(path: Path, parser: argparse.ArgumentParser) -> list[str]:
    """A file's settings as flags, so that they get the same checks."""
    argv = []
    for name, value in read_settings(path, as_text=True).items():
        action = parser._option_string_actions.get(f"--{name}")
        if action is None:
            _refuse_unknown(f"--{name}", parser)
        truth = value.truth if isinstance(value, Word) else value
        if isinstance(truth, bool) and (action.nargs == 0 or name == "resume_from_checkpoint"):
            if truth:
                argv.append(f"--{name}")
        elif isinstance(truth, bool) and action.const is True:
            argv.append(f"--{name}={truth}")
        elif truth is False and (word := {"no", "off"} & set(action.choices or ())):
            argv.append(f"--{name}={word.pop()}")
        elif isinstance(value, list) and action.nargs == "+":
            argv += [f"--{name}", *map(str, value)]
        elif isinstance(value, list):
            argv.append(f"--{name}={','.join(map(str, value))}")
        elif isinstance(value, dict):
            argv.append(f"--{name}={json.dumps(value, default=str, skipkeys=True)}")
        elif value is not None:
            argv.append(f"--{name}={value}")
    return argv
