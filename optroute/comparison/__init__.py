"""`compare`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from optroute.comparison import recorded
from optroute.comparison.benchmark import SamplerBenchmark
from optroute.errors import InputError
from optroute.files import absolute
from optroute.report.comparison import Comparison
from optroute.samplers import DEFAULT, check_name
from optroute.settings import Settings
from optroute.study.events import Listener

if TYPE_CHECKING:
    from optroute.comparison.benchmark import Maker

    Samplers = str | Iterable[str] | Mapping[str, Maker]

SYNTHETIC = "synthetic"
_USUAL_SAMPLERS = (DEFAULT, "tpe", "random")
_MOST_SEEDS = 10_000


def compare(
    source: Any,
    samplers: Samplers | None = None,
    *,
    seeds: int | None = None,
    trials: int | None = None,
    budget: str | float | None = None,
    out: str | Path | None = None,
) -> Comparison:
    """Compare samplers on one problem, each over several seeds.

    Args:
        source: A table of trials to replay (CSV, Parquet or a DataFrame), a TOML study file to run, the word
            `synthetic`, or finished studies: a list of folders and results, or a mapping from labels to such lists.
        samplers: Names, or a mapping from labels to names or to functions that make an Optuna sampler from a seed.
        seeds: How many runs each sampler gets: 10, or 3 for a study file.
        trials: The limit of each run, as is `budget`. Finished studies are cut to them.
        out: A folder for the page and the tables. A study file needs one, and its runs are resumed from there.
    """
    return run(source, samplers, seeds, trials, budget, out, Listener())


def run(
    source: Any,
    samplers: Samplers | None,
    seeds: int | None,
    trials: int | None,
    budget: str | float | None,
    out: str | Path | None,
    listener: Listener,
) -> Comparison:
    limits = Settings.read({"trials": trials, "budget": budget})
    if seeds is not None and not (type(seeds) is int and 1 <= seeds <= _MOST_SEEDS):
        raise InputError(f"--seeds is {seeds!r}. Give the number of runs for each sampler, from 1 to {_MOST_SEEDS:,}.")
    benchmark = SamplerBenchmark(_makers(samplers), seeds, limits.trials, limits.budget, listener)
    if isinstance(source, list | tuple) and len(source) == 1:
        source = source[0]
    path = absolute(source) if isinstance(source, str | Path) else None
    if isinstance(source, pd.DataFrame):
        comparison = benchmark.on_table(recorded.Recorded(source))
    elif path and not path.is_dir() and str(source) == SYNTHETIC:
        comparison = benchmark.on_landscapes()
    elif path and not path.is_dir() and path.suffix.lower() in recorded.SUFFIXES:
        comparison = benchmark.on_table(recorded.Recorded(path))
    elif path and not path.is_dir() and path.suffix.lower() == ".toml":
        comparison = benchmark.on_study_file(path, out)
    elif path and not path.is_dir():
        raise InputError(
            f"{path} is {'not a kind of file to compare on' if path.exists() else 'not there'}. Give a table (.csv, "
            f".csv.gz or .parquet), a study file (.toml), the folders of studies, or the word {SYNTHETIC}."
        )
    elif samplers is not None or seeds is not None:
        raise InputError(
            "Finished studies have had their samplers and seeds. Leave out --samplers and --seeds, "
            "or give one table or one study file."
        )
    else:
        comparison = benchmark.of_studies(source if isinstance(source, Iterable) and not path else [source])
    if out is not None:
        comparison.write(out)
    return comparison


def _makers(samplers: Samplers | None) -> Mapping[str, Maker]:
    if not isinstance(samplers, Mapping):
        given = _USUAL_SAMPLERS if samplers is None else [samplers] if isinstance(samplers, str) else samplers
        samplers = {name: name for text in given for name in re.findall(r"[^,\s]+", str(text))}
    if not samplers:
        raise InputError("No sampler is named. Give some, such as --samplers auto,tpe,random.")
    for label, maker in samplers.items():
        if not re.fullmatch(r"\w[\w .+=-]*", str(label)) and label != maker:
            raise InputError(f"The label {label!r} also names a folder. Use letters, digits, spaces and . + = -")
        if not callable(maker):
            check_name(str(maker))
    return {str(label): maker for label, maker in samplers.items()}
