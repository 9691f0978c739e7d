"""Studies of TensorRT on a GPU, from tables or folders, and what each change did in them."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from optroute.api.tune import settings_for
from optroute.comparison.recorded import Recorded
from optroute.families.build_routes.knobs import route_knob
from optroute.families.build_routes.public import public_knobs
from optroute.families.builder_settings import KNOBS
from optroute.families.prior.holdings import held_by, needed_by
from optroute.families.prior.pooling import UNLIKELY
from optroute.report.table import KNOB, trials_table
from optroute.report.view import View
from optroute.samplers.auto.encoding import Encoding
from optroute.samplers.auto.models.spike_slab import SIZES, Chains, Prior, whitener
from optroute.samplers.history import on_ratio_scale
from optroute.space import Key, Knob, Space, Value
from optroute.workload.model.read import read_model

STUDIES = Path(__file__).parents[1] / "studies"
OPERATORS = STUDIES / "prior" / "operators.json"
"""Those of each study file's model, since the models themselves are not in the repository."""
_UNIT = 0.15
_ODDS = np.where(SIZES < 0, 0.03, 0.04) * np.exp(-np.abs(SIZES) / np.where(SIZES < 0, 0.3, 8))
"""The odds of an effect of each size. Large losses are common, and large gains are rare."""
_NOISE, _OVERLAP = 0.02, 0.08
"""How far a route lies from the sum of its effects: by its build's luck, and by a share of that sum."""
_FAILURE = 1.0
"""A failure counts as a loss of this size."""
_DRAWS, _SWEEPS = 100, 12


@dataclass(frozen=True)
class RecordedStudy:
    name: str
    model: str
    operators: frozenset[str] | None
    table: Recorded

    @classmethod
    def read(cls, source: Path) -> RecordedStudy:
        """A study's folder, or a table whose name starts with that of a study file beside it."""
        if source.is_dir():
            view = View.of(source)
            workload = view.record and view.record.workload
            operators = _operators_in(Path(workload.model.path)) if workload else None
            return cls(source.name, source.name, operators, Recorded(trials_table(view)))
        name = source.name.partition(".")[0]
        files = [file for file in source.parent.glob("*.toml") if f"{name}-".startswith(f"{file.stem}-")]
        if not files:
            return cls(name, name, None, Recorded(source))
        file = max(files, key=lambda file: len(file.stem))
        operators = _operators_in(settings_for(file, {}).model) or known_operators().get(file.stem)
        return cls(name, file.stem, operators, Recorded(source))

    @cached_property
    def space(self) -> Space:
        """The values that the study tried."""
        return Space(map(_as_declared, self.table.space(0)))

    @cached_property
    def effects(self) -> dict[tuple[str, Value], np.ndarray]:
        """For each change of a shared knob, draws of the logarithm of its cost, taking effects to add up.

        Routes make many changes at once, so the draws differ in which of them they blame.
        """
        if len(found := self._over_their_bases()) < 2:
            return {}
        keys, scores = [key for key, _ in found], np.nan_to_num([score for _, score in found], nan=_FAILURE)
        encoding, rng = Encoding(self.space), np.random.default_rng(0)
        changes = encoding.changes
        names = [
            (self.space.knobs[at].name, encoding.values(at, rank, rank)[0])
            for at, rank in zip(changes.knob, changes.low, strict=True)
        ]
        holds = self.operators and held_by(self.operators)
        applies = np.array([not holds or needed_by(name) <= holds for name, _ in names])
        odds = np.outer(encoding.change_priors * np.where(applies, 1, UNLIKELY), _ODDS)
        whiten = whitener(np.diag((_NOISE + _OVERLAP * np.abs(scores)) ** 2) + _NOISE**2)
        made = whiten @ changes.met_by(encoding.rows(keys))
        chains = Chains(Prior(odds, _UNIT), np.zeros((_DRAWS, len(names)), dtype=int), made, whiten @ scores)
        for _ in range(_SWEEPS):
            chains = chains.advanced(rng)
        return {name: draws for name, draws in zip(names, chains.draws(1, rng), strict=True) if is_shared(name[0])}

    def _over_their_bases(self) -> list[tuple[Key, float]]:
        """Each route's shared knobs, and its cost over that of the same route with those at their defaults.

        A model's own knobs, such as the precisions of its parts, are far from adding up, so they must cancel out.
        """
        answers, default = self.table.answers, self.space.default_key
        costs = on_ratio_scale(np.array([answer.cost for answer in answers.values()], dtype=float))
        scores, shared = dict(zip(answers, costs, strict=True)), [is_shared(knob.name) for knob in self.space]
        bases = {key: tuple(np.where(shared, default, key).tolist()) for key in answers}
        return [
            (tuple(np.where(shared, key, default).tolist()), scores[key] - scores[base])
            for key, base in bases.items()
            if not np.isnan(scores.get(base, np.nan)) and (key != base or key == default)
        ]


@cache
def shipped_studies() -> list[RecordedStudy]:
    """Every table in studies/ that tries one of TensorRT's builder settings or build routes."""
    return [RecordedStudy.read(file) for file in sorted(STUDIES.glob("*.csv*")) if _moves_a_shared_knob(file)]


def known_operators() -> dict[str, frozenset[str]]:
    return {name: frozenset(text.split()) for name, text in json.loads(OPERATORS.read_text("utf-8")).items()}


def is_shared(name: str) -> bool:
    """Whether a knob means the same for every model."""
    return name in KNOBS or name.startswith("-")


def _moves_a_shared_knob(file: Path) -> bool:
    table = pd.read_csv(file)
    return "value" in table and any(is_shared(name.removeprefix(KNOB)) and table[name].nunique() > 1 for name in table)


def _operators_in(model: Path | None) -> frozenset[str] | None:
    return read_model(model).operators if model and model.exists() else None


def _as_declared(knob: Knob) -> Knob:
    """A table does not say which values are like the default, or how likely a knob is to matter."""
    if public := public_knobs().get(knob.name):
        usual = set(map(str, route_knob(public.option).like_default))
        return knob.replace(like_default=[value for value in knob.values if str(value) in usual])
    return knob.replace(prior=KNOBS.get(knob.name, knob).prior)
