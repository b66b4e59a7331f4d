"""The package's public interface as plain data: names, members, arguments, commands and flags."""

import argparse
import dataclasses
import inspect
from contextlib import suppress
from unittest import mock

import genomic_hf
from genomic_hf.cli import COMMANDS, main


def arguments(function):
    """Each as [name, kind, default]."""
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def members(cls):
    """Those that the package defines, not the libraries under it."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("genomic_hf")]
    names = {name for base in ours for name in vars(base) if not name.startswith("_")}
    found = dict.fromkeys(sorted(names))
    for name in found:
        if inspect.isroutine(member := getattr(cls, name, None)):
            found[name] = arguments(member)
    if not dataclasses.is_dataclass(cls) and inspect.isfunction(cls.__init__):
        found["__init__"] = arguments(cls.__init__)
    return found


def parser_of(command):
    """The parser that a command would read its flags with."""
    stop = {"autospec": True, "side_effect": SystemExit}
    with (
        mock.patch.object(argparse.ArgumentParser, "parse_known_args", **stop) as parse,
        suppress(SystemExit),
    ):
        main([command])
    return parse.call_args.args[0]


def flags(command):
    """Each flag or positional argument, with its choices."""
    return {
        name: sorted(map(str, action.choices or ()))
        for action in parser_of(command)._actions
        for name in action.option_strings or [action.dest]
    }


def describe_interface():
    exported = {name: getattr(genomic_hf, name) for name in genomic_hf.__all__}
    return {
        "classes": {name: members(x) for name, x in exported.items() if inspect.isclass(x)},
        "functions": {name: arguments(x) for name, x in exported.items() if inspect.isfunction(x)},
        "commands": {command: flags(command) for command in COMMANDS},
    }
