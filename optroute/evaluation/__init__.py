"""What is done with a runner, once for all backends: checking its outputs, timing it and profiling it."""
