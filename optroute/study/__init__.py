"""The loop, budget, store, confirmation and record."""
