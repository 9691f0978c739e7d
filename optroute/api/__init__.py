"""The public functions, and those behind `doctor` and a dry run."""
