"""Read YAML and JSON files as people save them, and never lose a repeated key in silence."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import yaml

from genomic_hf.errors import InputError
from genomic_hf.genome.textfile import read_text


def parse_settings(path: Path) -> tuple[dict[str, Any], list[str]]:
    """The file's mapping, and the keys that it gives twice."""
    text = read_text(path)
    repeated: list[str] = []

    def mapping(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
        keys = [key for key, _ in pairs]
        repeated.extend(key for index, key in enumerate(keys) if key in keys[:index])
        return dict(pairs)

    class Loader(yaml.SafeLoader):
        def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
            mapping([(key.value, None) for key, _ in node.value])
            return super().construct_mapping(node, deep)

    try:
        if path.suffix.lower() == ".json" or text.lstrip().startswith('{"'):
            settings = json.loads(text, object_pairs_hook=mapping)
        else:
            settings = Loader(text).get_single_data()
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} has a syntax error: {' '.join(str(error).split())}") from None
    if not isinstance(settings, dict):
        raise InputError(f"{path} must hold names with values, not {type(settings).__name__}.")
    return settings, repeated


def read_settings(path: Path) -> dict[str, Any]:
    settings, repeated = parse_settings(path)
    if repeated:
        raise InputError(f"{path} sets {', '.join(map(str, repeated))} more than once.")
    return settings
