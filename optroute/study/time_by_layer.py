"""The record's profiles, as the terminal and the report give them."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from optroute.record import LayerProfile, Record

_ATTENTION = {
    "fused": "is fused",
    "partly fused": "is fused in some layers only",
    "unfused": "is not fused",
    "unknown": "may or may not be fused, since the profiler does not show it",
}


@dataclass(frozen=True)
class TimeByLayer:
    shape: str
    profiles: dict[str, LayerProfile]
    """Of the default and the winner, or of the only one that has a profile."""

    @classmethod
    def of(cls, record: Record | None) -> TimeByLayer | None:
        if record is None or record.workload is None:
            return None
        both = {"default": record.default, "winner": None if record.verdict == "no-gain" else record.winner}
        profiles = {name: each.profile for name, each in both.items() if each and each.profile}
        return cls(record.workload.traffic[0].label, profiles) if profiles else None

    def total(self, name: str) -> float:
        return sum(layer.milliseconds for layer in self.profiles[name].layers)

    def share(self, name: str, milliseconds: float) -> str:
        return f"{milliseconds / (self.total(name) or 1):.1%}"

    def by_kind(self, most: int) -> dict[str, dict[str, float]]:
        """The milliseconds of each kind of layer in each profile, the slowest first, and all beyond `most` in one."""
        kinds: dict[str, dict[str, float]] = defaultdict(lambda: dict.fromkeys(self.profiles, 0.0))
        for name, profile in self.profiles.items():
            for layer in profile.layers:
                kinds[layer.kind][name] += layer.milliseconds
        ranked = sorted(kinds.items(), key=lambda kind: -max(kind[1].values()))
        if len(ranked) > most:
            rest = [times for _, times in ranked[most - 1 :]]
            sums = {name: sum(times[name] for times in rest) for name in self.profiles}
            ranked[most - 1 :] = [(f"{len(rest)} other kinds", sums)]
        return dict(ranked)

    def attention(self) -> str | None:
        """Whether attention is fused, in words. None for a model that has none."""
        alike = defaultdict(list)
        for name, profile in self.profiles.items():
            if profile.attention:
                alike[profile.attention].append(f"the {name}")
        said = (f"In {' and '.join(names)}, attention {_ATTENTION[state]}." for state, names in alike.items())
        return " ".join(said) or None
