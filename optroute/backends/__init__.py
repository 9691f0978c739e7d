"""Backends list knobs, build a route and run the result."""
