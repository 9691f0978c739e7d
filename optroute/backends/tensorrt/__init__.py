"""TensorRT 8.6, 10, 11 and TensorRT-RTX, by what the installed version offers."""
