"""The public functions: they pick a backend and wire the parts together."""
