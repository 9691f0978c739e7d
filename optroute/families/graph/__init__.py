"""Equal forms of the model's graph, as knobs. Which form is fastest depends on the model, so each is measured.

A form gives the original's outputs for any shape and mask. A mask is dropped only where the graph proves it to be
zero, and the guard against NaN only where it proves that every row keeps a key. These are the exceptions:

- Scores that are not finite may give other outputs. In FP16 that includes a product over 65,504 before its scale.
- `opset23` and `multi-head` refuse tensors with no elements.
- Shapes are inferred as if axes with one name had one size, a slice ended within its tensor, and a mask of unknown
  shape had no larger batch than the queries.
"""
