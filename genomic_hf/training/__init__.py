"""Arguments, the trainer, checkpoints and the run folder. Nothing here knows a task."""
