"""Whole protein-coding genes on both strands: their exons, reading frames and proteins."""
