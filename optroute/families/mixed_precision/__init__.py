"""Precision part by part: dividing a model, measuring its parts, planning, and writing a plan into the graph."""
