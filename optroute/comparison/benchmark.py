"""Running every sampler with every seed, on each kind of source."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from optroute.api.planning import require_an_end
from optroute.api.tune import settings_for
from optroute.comparison import recorded, studies, synthetic
from optroute.comparison.replay import replay
from optroute.errors import InputError
from optroute.report.comparison import Comparison, Run
from optroute.report.writing import write_files
from optroute.samplers import make_sampler
from optroute.study.events import Listener
from optroute.study.storage.folder import StudyFolder
from optroute.text import counted
from optroute.units import format_duration

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler

    Maker = str | Callable[[int], BaseSampler]

_REPLAY_SEEDS, _LIVE_SEEDS, _REPLAY_TRIALS = 10, 3, 100


@dataclass(frozen=True)
class SamplerBenchmark:
    makers: Mapping[str, Maker]
    seeds: int | None
    trials: int | None
    budget: float | None
    listener: Listener

    def on_table(self, table: recorded.Recorded) -> Comparison:
        runs = [
            replay(name, make_sampler(sampler, seed), table.space(seed), table.answers.__getitem__, *self._limits())
            for name, sampler, seed in self._entries(_REPLAY_SEEDS)
        ]
        title = f"Replay of {table.name}, {counted(len(table.answers), 'route')}"
        return _comparison(title, runs, table.notes(), table.best, table.is_gpu_time)

    def on_landscapes(self) -> Comparison:
        runs = []
        for name, sampler, seed in self._entries(_REPLAY_SEEDS):
            landscape = synthetic.Landscape(seed)
            runs.append(
                replay(name, make_sampler(sampler, seed), landscape.space, landscape.answer_to, *self._limits())
            )
        return _comparison(f"A synthetic space of {synthetic.KNOBS} knobs", runs, [synthetic.NOTE], landscape.best)

    def on_study_file(self, file: Path, out: str | Path | None) -> Comparison:
        settings = settings_for(file, {"trials": self.trials, "budget": self.budget})
        require_an_end(settings)
        if out is None:
            raise InputError("The runs of a study file need a folder, from which they can resume. Give out=FOLDER.")
        write_files(Path(out), {})
        views, runs = [], []
        for name, sampler, seed in self._entries(_LIVE_SEEDS):
            own = settings.updated({"seed": seed, "sampler": sampler if isinstance(sampler, str) else None})
            folder = StudyFolder(Path(out) / "studies" / f"{name}-{seed}")
            views.append(studies.search(own, sampler, folder, self.listener))
            runs.append(studies.run_of(name, views[-1], settings.trials, settings.budget))
        notes = [studies.UNCONFIRMED, *studies.differences(views)]
        return _comparison(f"Runs of {file.name}", runs, notes, is_gpu_time=views[0].is_gpu_time)

    def of_studies(self, given: Any) -> Comparison:
        if not (found := studies.labelled(given)):
            raise InputError("There is nothing to compare. Give a table, a study file or the folders of studies.")
        notes = [studies.UNCONFIRMED, *studies.differences([view for _, view in found])]
        runs = [studies.run_of(name, view, self.trials, self.budget) for name, view in found]
        if len({len(run.costs) for run in runs}) > 1 and self.budget is None:
            notes.append("The studies differ in length. --trials or --budget cuts them to the same.")
        title = "One study" if len(runs) == 1 else f"{len(runs)} studies"
        return _comparison(title, runs, notes, is_gpu_time=found[0][1].is_gpu_time)

    def _limits(self) -> tuple[int | None, float | None]:
        return self.trials or (None if self.budget else _REPLAY_TRIALS), self.budget

    def _entries(self, usual_seeds: int) -> Iterator[tuple[str, str | BaseSampler, int]]:
        """The samplers take turns, so that a machine's drift falls on all alike."""
        entries = [(name, seed) for seed in range(self.seeds or usual_seeds) for name in self.makers]
        for at, (name, seed) in enumerate(entries, 1):
            self.listener.note(f"Run {at} of {len(entries)}: {name}, seed {seed}.")
            maker = self.makers[name]
            yield name, maker if isinstance(maker, str) else maker(seed), seed


def _comparison(
    title: str, runs: list[Run], notes: list[str], best: float | None = None, is_gpu_time: bool = True
) -> Comparison:
    if not all(run.costs for run in runs):
        raise InputError("The budget ends before the default route's trial does. Give a larger --budget.")
    longest = f"{counted(max(len(run.costs) for run in runs), 'trial')} and "
    longest += format_duration(max(run.seconds[-1] for run in runs))
    return Comparison(f"{title}; runs of up to {longest}", runs, notes, best, is_gpu_time)
