"""The default sampler. docs/samplers.md explains the method."""

from optroute.samplers.auto.sampler import AutoSampler

__all__ = ["AutoSampler"]
