"""One label for a whole sequence: a class, several labels, or a number."""
