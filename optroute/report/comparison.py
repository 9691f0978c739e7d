"""Searches of one problem, side by side."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from optroute.errors import InputError
from optroute.measure.stats import log_gain
from optroute.report import canvas
from optroute.report.colours import GREY, SERIES
from optroute.report.pages import render
from optroute.report.table import as_csv
from optroute.report.wording import shortened, time_name
from optroute.report.writing import write_files
from optroute.units import format_duration

if TYPE_CHECKING:
    from optroute.report.chart import Chart

Axis = Literal["trials", "time"]
NEARLY_ALL = 0.9
_POINTS = 120
_LIMITS = (-0.02, 1.03)  # A curve along 0 or 1 stays visible.


@dataclass(frozen=True)
class Run:
    """One search, the default first. Costs are lower when better, and NaN for a route that failed."""

    sampler: str
    costs: Sequence[float]
    seconds: Sequence[float]
    """The time spent when each trial ended."""
    true_costs: Sequence[float] | None = None
    """The costs without noise, where they are known. They score the trial that the noisy costs put first."""

    def leading_costs(self, baseline: float) -> np.ndarray:
        """After each trial, the cost of the best so far."""
        seen = np.nan_to_num(self.costs, nan=np.inf)
        leaders = np.maximum.accumulate(np.where(seen == np.minimum.accumulate(seen), np.arange(len(seen)), 0))
        return np.fmin(np.asarray(self.costs if self.true_costs is None else self.true_costs)[leaders], baseline)


class Comparison:
    """How much of the best gain each sampler found, and how soon. A gain is the cost saved against the default.

    Attributes:
        best_speedup: Of the best route known: the table's, the landscape's, or the best that any run found.
        notes: What a reader must know to judge the figures.
    """

    def __init__(
        self,
        title: str,
        runs: Sequence[Run],
        notes: Sequence[str] = (),
        best: float | None = None,
        is_gpu_time: bool = True,
    ) -> None:
        self.title, self.notes, self._time_name = title, list(notes), time_name(is_gpu_time)
        passed = [cost for run in runs for cost in run.costs if not math.isnan(cost)]
        if not passed:
            raise InputError("Every trial failed, so there is nothing to compare. Mend the study, or give more trials.")
        if any(math.isnan(run.costs[0]) for run in runs):
            self.notes.append("The default route failed, so gains count from the median of the routes that passed.")
        self._runs, typical = runs, float(np.median(passed))
        starts = np.nan_to_num([(run.true_costs or run.costs)[0] for run in runs], nan=typical)
        leads = [run.leading_costs(start) for run, start in zip(runs, starts, strict=True)]
        # Each run counts from its own timing of the default, so that drift between runs is not taken for a gain.
        savings = [_saving(start, lead) for start, lead in zip(starts, leads, strict=True)]
        self._speedups = [math.exp(log_gain(start, lead[-1])) for start, lead in zip(starts, leads, strict=True)]
        if best is None:
            most, self.best_speedup = max(saving.max() for saving in savings), max(self._speedups)
        else:
            most, self.best_speedup = _saving(starts[0], best), math.exp(log_gain(starts[0], best))
        if most <= 0:
            self.notes.append("No route beats the default, so there is no gain to find.")
        self._shares = [saving / most if most > 0 else np.zeros(len(saving)) for saving in savings]

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each sampler. The trials and seconds to 90% are medians, and NaN unless most runs got there."""
        rows = {}
        for sampler, members in self._groups().items():
            share, low, high = _band(np.array([self._shares[at][-1] for at in members]))
            needs = np.array([self._needs(at) for at in members])
            trials, seconds = (np.nan if math.isinf(median) else median for median in np.median(needs, axis=0))
            rows[sampler] = {
                "runs": len(members),
                "share": float(share),
                "share_low": float(low),
                "share_high": float(high),
                "speedup": math.exp(np.mean([math.log(self._speedups[at]) for at in members])),
                "reached_90": int(np.isfinite(needs[:, 0]).sum()),
                "trials_to_90": trials,
                "seconds_to_90": seconds,
                "failed": np.isnan(np.concatenate([self._runs[at].costs for at in members])).mean(),
            }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("sampler")

    def curves(self, by: Axis = "trials") -> pd.DataFrame:
        """The mean share with its 95% band. A sampler's curve ends where half of its runs have ended."""
        if by not in ("trials", "time"):
            raise InputError(f"Curves are by 'trials' or by 'time', not by {by!r}.")
        parts = []
        for sampler, members in self._groups().items():
            runs = [self._runs[at] for at in members]
            steps = [np.arange(1, len(run.costs) + 1) if by == "trials" else np.array(run.seconds) for run in runs]
            grid = np.linspace(0, np.median([step[-1] for step in steps]), _POINTS + 1)
            grid = np.unique(np.ceil(grid[1:]).astype(int)) if by == "trials" else grid
            shares = [
                np.append(0, self._shares[at])[np.searchsorted(step, grid, side="right")]
                for at, step in zip(members, steps, strict=True)
            ]
            band = dict(zip(("share", "share_low", "share_high"), _band(np.array(shares)), strict=True))
            parts.append(pd.DataFrame({"sampler": sampler, "trials" if by == "trials" else "seconds": grid, **band}))
        return pd.concat(parts, ignore_index=True)

    def plot(self, by: Axis = "trials") -> Chart:
        """The curves, by `trials` or by GPU `time`."""
        curves = self.curves(by)
        size, unit = (1.0, "") if by == "trials" else canvas.time_unit(curves["seconds"].max())
        with canvas.canvas(3.6) as (chart, axes):
            for at, (sampler, curve) in enumerate(curves.groupby("sampler", sort=False)):
                steps, colour = curve.iloc[:, 1] / size, SERIES[at % len(SERIES)]
                axes.fill_between(steps, curve["share_low"], curve["share_high"], color=colour, alpha=0.1, lw=0)
                axes.plot(steps, curve["share"], color=colour, lw=2, label=shortened(sampler, 14))
            axes.axhline(NEARLY_ALL, color=GREY, lw=1, ls="--")
            axes.set_yticks([0, 0.25, 0.5, 0.75, NEARLY_ALL, 1], ["0", "25%", "50%", "75%", "90%", "100%"])
            axes.set(
                xlabel=f"{self._time_name} ({unit})" if unit else "Trials",
                ylabel="Share of the best gain",
                ylim=_LIMITS,
            )
            axes.set_xlim(left=0)
            axes.locator_params(axis="x", nbins=6, integer=by == "trials")
            axes.grid(axis="y")
            canvas.legend(chart, 4 if len(self.summary) == 4 else 3)
            return chart

    def rows(self) -> list[tuple[str, ...]]:
        """The summary as text, its headings first."""
        budgets = "Reached 90%", "Trials to 90%", f"{self._time_name} to 90%"
        lines: list[tuple[str, ...]] = [("Sampler", "Share of best gain", "Speed-up", *budgets, "Failed")]
        for row in self.summary.itertuples():
            interval = f" ({row.share_low:.0%} to {row.share_high:.0%})" if row.runs > 1 else ""
            needs = ("not reached",) * 2
            if not math.isnan(row.trials_to_90):
                needs = f"{math.ceil(row.trials_to_90):,}", format_duration(row.seconds_to_90)
            found = f"{row.share:.0%}{interval}", f"{row.speedup:.3f}×", f"{row.reached_90} of {row.runs}"
            lines.append((row.Index, *found, *needs, f"{row.failed:.0%}"))
        return lines

    def write(self, folder: str | Path) -> list[Path]:
        """Write `comparison.html`, and the summary and the curves as CSV. Gives the files written."""
        files = {
            "comparison.html": render("comparison.html", comparison=self).encode(),
            "summary.csv": as_csv(self.summary.reset_index()),
            "curves-by-trials.csv": as_csv(self.curves("trials")),
            "curves-by-time.csv": as_csv(self.curves("time")),
        }
        return write_files(Path(folder), files)

    def _repr_html_(self) -> str:
        return render("summary.html", comparison=self)

    def __repr__(self) -> str:
        return "\n".join([self.title, self.summary.round(3).to_string(), *self.notes])

    def _groups(self) -> dict[str, list[int]]:
        groups: dict[str, list[int]] = {}
        for at, run in enumerate(self._runs):
            groups.setdefault(run.sampler, []).append(at)
        return groups

    def _needs(self, at: int) -> tuple[float, float]:
        """The trials and the seconds that one run took to reach 90%."""
        reached = np.flatnonzero(self._shares[at] >= NEARLY_ALL - 1e-9)
        return (reached[0] + 1, self._runs[at].seconds[reached[0]]) if len(reached) else (math.inf, math.inf)


def _saving(start: float, cost: np.ndarray | float) -> np.ndarray:
    return np.asarray((start - cost) / (abs(start) or 1))


def _band(shares: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean over runs, and Student's 95% interval for it. One run has none."""
    count, mean = len(shares), shares.mean(axis=0)
    half_width = stdtrit(count - 1, 0.975) * shares.std(axis=0, ddof=1) / math.sqrt(count) if count > 1 else np.nan
    return mean, np.clip(mean - half_width, 0, 1), np.clip(mean + half_width, 0, 1)
