"""Running a model: loading, tiling, resuming and the report. Nothing here knows a task."""
