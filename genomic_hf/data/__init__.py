"""Splits, windows, batches and the embedding cache."""
