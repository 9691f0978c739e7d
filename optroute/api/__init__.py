"""The public functions, one in each file."""
