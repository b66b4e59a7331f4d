"""Evo 2 as a transformers model: configuration, layers, heads, PEFT and checkpoint conversion."""

# Importing transformers registers our classes, which must happen before any is half imported.
import transformers  # noqa: F401
