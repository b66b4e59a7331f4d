"""Evo 2 as transformers models: layers, the backbone, the two-strand base, heads and LoRA."""
