"""Streams that really run, and whose times are scripted."""

from optroute.backends.model import Runner
from optroute.measure.load import Burst


def run_ms(rows):
    """However many streams there are."""
    return 8.0 + rows


def with_scripted_times(monkeypatch):
    real = Runner.side_by_side

    def side_by_side(runner, inputs):
        load, each = real(runner, inputs), run_ms(len(next(iter(inputs[0].values()))))
        outputs = load(1).outputs
        return lambda runs: Burst([each] * runs * len(inputs), each * runs / 1000, outputs)

    monkeypatch.setattr(Runner, "side_by_side", side_by_side)
