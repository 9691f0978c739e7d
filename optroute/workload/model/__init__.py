"""Reading an ONNX model."""
