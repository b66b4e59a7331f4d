"""Arguments, trainers, metrics and whole training jobs."""
