"""The timing protocol, energy, and the statistics of paired timings."""
