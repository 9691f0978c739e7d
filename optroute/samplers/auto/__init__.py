"""The default sampler and its models. docs/samplers.md explains the method."""
