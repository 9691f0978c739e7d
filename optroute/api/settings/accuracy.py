"""The accuracy gate."""

from __future__ import annotations

from optroute.api.settings.fields import Section, option


class AccuracySettings(Section):
    table = "accuracy"
    title = "Accuracy"

    threshold: float | None = option(None, "The largest error that passes.", "0.02", gt=0)
