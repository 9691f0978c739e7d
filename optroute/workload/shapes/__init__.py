"""The shapes that a model is tuned for."""
