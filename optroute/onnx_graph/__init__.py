"""Walking, ordering and editing ONNX graphs. Each module imports ONNX, so workers and commands import them late."""
