"""How a model is timed."""

from __future__ import annotations

from optroute.measure.timing import Statistic, TimingOptions
from optroute.settings.fields import Count, Duration, Section, option

_DEFAULTS = TimingOptions()


class TimingSettings(Section):
    table = "timing"
    title = "Timing"

    statistic: Statistic = option(_DEFAULTS.statistic, "median, mean or p99 of the runs.", "NAME")
    copies: bool = option(_DEFAULTS.copies, "Time the copies to and from the GPU too.")
    cuda_graph: bool = option(_DEFAULTS.cuda_graph, "Launch the engine as a CUDA graph.")
    warm_up: Duration = option(_DEFAULTS.warm_up, "The least warm-up. It lasts until timings settle.", "50ms")
    duration: Duration = option(_DEFAULTS.duration, "The least measuring time for each shape.", "250ms")
    min_runs: Count = option(_DEFAULTS.min_runs, "The least number of timed runs for each shape.", "N")

    def timing_options(self) -> TimingOptions:
        return TimingOptions(**{name: getattr(self, name) for name in TimingSettings.model_fields})
