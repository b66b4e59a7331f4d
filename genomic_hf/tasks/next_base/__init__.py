"""Predict the next base: the language model."""
