"""Timing, statistics, accuracy metrics, objectives and device telemetry."""
