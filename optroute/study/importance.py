"""What a study's trials say about its knobs."""

from __future__ import annotations

from collections.abc import Sequence

from optroute.samplers.history import History
from optroute.samplers.importance import Importance
from optroute.study.observations import Observed
from optroute.study.trial import Trial


def importance_of(trials: Sequence[Trial], goal: int = 0) -> Importance:
    """The effects on one objective, and the causes of failure. The same trials always give the same answer."""
    from optroute.samplers.auto.importance import explain  # SciPy and Optuna take a second to import.

    if not trials:
        return Importance()
    return explain(History(trials[0].space, Observed(goal).of(trials)))
