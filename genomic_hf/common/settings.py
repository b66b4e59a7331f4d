"""Read YAML and JSON files as people save them, within limits, and never lose a repeated key."""

from __future__ import annotations

import json
from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from genomic_hf.common.errors import InputError, one_line
from genomic_hf.common.text import read_text

LARGEST_FILE, DEEPEST, MOST_VALUES = 1 << 20, 20, 100_000
_NULL, _BOOL = "tag:yaml.org,2002:null", "tag:yaml.org,2002:bool"


class Word(str):
    """A YAML word such as `no` or `off`, which is a truth value only where one is wanted."""

    @property
    def truth(self) -> bool:
        return yaml.SafeLoader.bool_values[self.lower()]


def parse_settings(path: Path, as_text: bool = False) -> tuple[dict[str, Any], list[str]]:
    """The file's mapping, and the keys that it gives twice.

    With `as_text`, YAML values outside nested sections stay as typed: `010` is a name, not 8.
    """
    text = read_text(path, LARGEST_FILE)
    repeated: list[str] = []

    def mapping(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
        repeated.extend(key for key, count in Counter(key for key, _ in pairs).items() if count > 1)
        return dict(pairs)

    class Loader(yaml.CSafeLoader):
        def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
            mapping([(str(key.value), None) for key, _ in node.value])
            return super().construct_mapping(node, deep)

    try:
        if path.suffix.lower() == ".json" or text.lstrip().startswith('{"'):
            settings = json.loads(text, object_pairs_hook=mapping)
            _check_limits(json.dumps(settings), path)
        else:
            _check_limits(text, path)
            loader = Loader(text)
            root = loader.get_single_node()
            settings = loader.construct_document(root) if root else None
            if as_text and isinstance(root, yaml.MappingNode):
                settings = {k.value: _as_typed(v, loader) for k, v in root.value}
    except RecursionError:
        raise _too_deep(path) from None
    except InputError:
        raise
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(f"{path} has a syntax error: {one_line(error)}") from None
    if not isinstance(settings, dict):
        raise InputError(f"{path} must hold names with values, not {type(settings).__name__}.")
    return settings, repeated


def read_settings(path: Path, as_text: bool = False) -> dict[str, Any]:
    settings, repeated = parse_settings(path, as_text)
    if repeated:
        raise InputError(f"{path} sets {', '.join(map(str, repeated))} more than once.")
    return settings


def _as_typed(node: Any, loader: Any) -> Any:
    if isinstance(node, yaml.SequenceNode):
        return [_as_typed(item, loader) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        return loader.construct_document(node)
    if node.tag == _NULL:
        return None
    return Word(node.value) if node.tag == _BOOL else node.value


def _check_limits(text: str, path: Path) -> None:
    """Counted from the parser's events, with each alias as large as what it stands for."""
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    values = 0
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in opened):
                raise InputError(f"In {path}, the alias *{event.anchor} is inside itself.")
            values += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // 100
            values += sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = values - before
        if len(opened) > DEEPEST:
            raise _too_deep(path)
        if values > MOST_VALUES:
            raise InputError(f"{path} holds more than {MOST_VALUES:,} keys and values.")


def _too_deep(path: Path) -> InputError:
    return InputError(f"{path} is nested more than {DEEPEST} levels deep.")
