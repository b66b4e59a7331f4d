"""Embeddings of any records, of any length."""
