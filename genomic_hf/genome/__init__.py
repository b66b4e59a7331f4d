"""Genomes, annotations, intervals and tracks. Nothing here imports torch."""
