"""What the host and the GPU tell of themselves."""
