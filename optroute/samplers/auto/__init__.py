"""The default sampler and its models. README.md beside this file explains the method."""
