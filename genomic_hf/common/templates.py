"""Cards and reports are Jinja templates, named by their path in the package."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from genomic_hf.common.scores import format_score, title_of

_MARKDOWN = re.compile(r"[^\w ,.:/%+-]|:(?=/)|(?<=www)\.|(?<![a-zA-Z0-9])_|_(?![a-zA-Z0-9])")


def _as_markdown_text(value: Any) -> Markup:
    """Character references, so that a sequence's or a file's name cannot become markup."""
    if isinstance(value, Markup):
        return value
    return Markup(_MARKDOWN.sub(lambda match: f"&#{ord(match[0])};", str(value)))


_HTML = Environment(
    loader=FileSystemLoader(Path(__file__).parents[1]),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_HTML.filters.update(score=format_score, score_title=title_of, count="{:,}".format)
_CARDS = _HTML.overlay(finalize=_as_markdown_text, cache_size=50)


def render(name: str, /, **context: Any) -> str:
    """Every value is escaped, for HTML or for Markdown as the name's ending says."""
    environment = _CARDS if name.endswith(".md.jinja") else _HTML
    return environment.get_template(name).render(context)
