"""TensorRT's build routes: the `-name=value` knobs of its compiler."""
