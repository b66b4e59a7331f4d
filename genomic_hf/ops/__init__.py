"""Causal convolutions and other kernels, each beside its naive form."""
