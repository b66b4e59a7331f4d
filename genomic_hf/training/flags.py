"""A training command's flags: its own groups, and those of `ExonTrainingArguments`."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any

from transformers import HfArgumentParser
from transformers.hf_argparser import string_to_bool

from genomic_hf.common.flags import add_groups, parse_given
from genomic_hf.training.arguments import ExonTrainingArguments
from genomic_hf.training.checkpoints import LAST_CHECKPOINT


def parse_training_flags(argv: Sequence[str], groups: Sequence[type]) -> dict[str, Any]:
    parser = HfArgumentParser(ExonTrainingArguments, allow_abbrev=False)
    add_groups(parser, groups, string_to_bool)
    for action in parser._actions:
        action.default = argparse.SUPPRESS
        if action.dest == "resume_from_checkpoint":
            action.nargs, action.const = "?", LAST_CHECKPOINT
        elif action.type is string_to_bool:
            action.nargs, action.const = "?", True  # also for those whose default is None
        elif action.dest == "target_modules":
            action.nargs = "+"
    given = parse_given(parser, argv)
    if "target_modules" in given:
        given["target_modules"] = ",".join(given["target_modules"])
    return given
