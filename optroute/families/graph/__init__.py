"""Equal forms of the model's graph, as knobs. Which form is fastest depends on the model, so each is measured."""
