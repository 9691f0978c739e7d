"""A model's signature, shapes, samples and reference outputs."""
