"""The inputs that a model is checked and timed on."""
