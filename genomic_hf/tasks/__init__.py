"""One folder a task. Its `task.py` holds the record, and `config.task` the folder's name."""
