"""What a variant does: to the likelihood of its sequence, or to the splice sites near it."""
