"""`best/record.json`, typed: the verdict, the evidence for it, and what a deployment needs.

Keys that are not declared here, such as those that a family of knobs adds, are kept as they are.
"""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, field_serializer, model_validator

from optroute.backends.command.arguments import spelled
from optroute.backends.command.environment import Mask, hidden
from optroute.errors import InputError
from optroute.files import first_changed, to_json, write_atomically
from optroute.measure.stats import Speedup
from optroute.objective import QUANTILES, STATISTICS, Objective
from optroute.space import Value
from optroute.text import counted

FORMAT = 3
"""The format of the study and the record. Raising it takes a migration and a new fixture under tests/fixtures."""
RECORD = "record.json"
DEFAULT_FOLDER = "default"
"""The folder in `best/` that holds the default, where that is not the winner."""
_MAY_QUOTE_ENV = ("deploy", "default_failure", "confirmation", "warnings", "explanation")

Verdict = Literal["faster", "no-gain", "default-failed", "nothing-eligible"]
Shapes = dict[str, tuple[int, ...]]
AccuracyReport = dict[str, Any]
"""The result of a check, as the accuracy gate gives it and a trial stores it."""


def _null_as_infinity(given: Any) -> Any:
    """JSON has null where a ratio overflowed, as when the default's cost is a huge penalty."""
    return {k: math.inf if v is None else v for k, v in given.items()} if isinstance(given, dict) else given


Ratio = Annotated[Speedup, BeforeValidator(_null_as_infinity)]


class RecordEntry(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)

    def to_json(self) -> dict[str, Any]:
        return json.loads(json.dumps(self.model_dump(exclude_unset=True)))


class Artifact(RecordEntry):
    path: str
    """The file's path from `best/`."""
    sha256: str
    files: dict[str, str]
    """The hash of each file of the build, by its path from the artifact's folder."""

    def first_changed(self, best: Path) -> Path | None:
        return first_changed((best / self.path).parent, self.files)


class ShapeTiming(RecordEntry):
    """Times are in milliseconds."""

    label: str
    weight: float
    latency: float
    p10: float
    p90: float
    p99: float
    profile: int | None = None
    cuda_graph: bool | None = None
    fill_ms: float = 0.0
    """Under load, how long the first request of a batch waits for the others."""


class TimingInfo(RecordEntry):
    shapes: list[ShapeTiming] = []
    clocks: dict[str, Any] | None = None


class BuildInfo(RecordEntry):
    fingerprint: str | None
    seconds: float
    alone: bool
    details: dict[str, Any]
    """What the backend needs to open the artifact again."""


class LayerTime(RecordEntry):
    name: str
    kind: str
    milliseconds: float


class LayerProfile(RecordEntry):
    """The time by layer at the shape with the most traffic, `workload.traffic[0]`."""

    layers: list[LayerTime]
    """The slowest comes first."""
    attention: Literal["fused", "partly fused", "unfused", "unknown"] | None
    """Whether attention was fused. None where the model has none."""


class MeasuredRoute(RecordEntry):
    """The winner or the default. Its figures are medians over the confirmation's timings."""

    trial: int | None
    """The trial's number, or None for an older study's result."""
    route: dict[str, Value]
    changes: dict[str, Value]
    changes_numerics: list[str]
    artifact: Artifact | None
    metrics: dict[str, Any]
    peak_memory: int | float | None
    timing: TimingInfo
    timings: int
    accuracy: AccuracyReport | None
    build: BuildInfo
    profile: LayerProfile | None = None


class Failure(RecordEntry):
    trial: int | None
    failure: str
    message: str
    accuracy: AccuracyReport | None


class Challenger(RecordEntry):
    """The finalist that was timed against the default, whether or not it won."""

    trial: int | None
    changes: dict[str, Value]
    speedup: Ratio
    values: list[float]


class ConfirmationInfo(RecordEntry):
    complete: bool
    pairs: int
    alpha: float | None
    default: list[float]
    challenger: Challenger | None
    second_build: Ratio | None
    kept_older_result: bool
    rejected: list[Failure]
    min_gain: float | None = None
    """The least gain that the challenger had to show, as a share."""
    unconfirmed_trial: int | None = None
    """A trial that took the lead after this verdict, with too little time left to confirm it."""


class RouteGain(RecordEntry):
    changes: dict[str, Value]
    speedup: Ratio


class GroupGain(RecordEntry):
    """What one group of knobs adds, and what is gained without it."""

    speedup: Ratio
    without: RouteGain
    isolated: bool = True
    """Whether `without` differs from the winner in these knobs alone. If not, `speedup` includes the others' gain."""


class Coverage(RecordEntry):
    """What the search has left untried, and what it has found to make no difference."""

    searched: bool
    """Whether there is any trial but the default."""
    untried_routes: list[dict[str, Value]]
    """The changes of routes that were to go first, such as a variant. At most 20."""
    untried_knobs: list[str]
    margin: float
    knobs_without_effect: list[str]
    """The knobs of which every tried value came near the default in a trial. The stored `margin` says how near."""


class FrontPoint(RecordEntry):
    trial: int
    values: list[float]
    changes: dict[str, Value]


class ObjectiveInfo(RecordEntry):
    goals: list[str]
    limits: list[str]
    confirmed: str | None
    """The name of the goal that the verdict is about."""


class StudyInfo(RecordEntry):
    sampler: str
    seed: int
    trials: int
    failures: dict[str, int]
    devices: list[str]
    budget_seconds: float | None
    spent_seconds: float
    search_seconds: float
    confirmation_seconds: float
    inferences_to_pay_back: int | None
    identity: dict[str, str]
    seconds_by_use: dict[str, float] = {}
    """The time of set-up, building, checking, timing, confirming and idling. It adds up to `spent_seconds`."""


class FileInfo(RecordEntry):
    path: str
    sha256: str


class TensorInfo(RecordEntry):
    type: str
    dims: tuple[int | str, ...] | None


class ModelInfo(FileInfo):
    """The hash covers the external weights too."""

    weights: list[str]
    inputs: dict[str, TensorInfo]
    outputs: dict[str, TensorInfo]


class ServedShape(RecordEntry):
    label: str
    shapes: Shapes
    weight: float


class WorkloadInfo(RecordEntry):
    model: ModelInfo
    variants: dict[str, ModelInfo]
    inputs: list[FileInfo]
    references: list[FileInfo]
    labels: list[FileInfo] = []
    synthetic: bool
    samples: dict[str, int]
    traffic: list[ServedShape]
    range: dict[str, Shapes]
    notes: list[str]


class AccuracyInfo(RecordEntry):
    reference: str
    set_by_user: bool
    rules: dict[str, dict[str, Any]]


class Method(RecordEntry):
    statistic: str
    copies: bool
    cuda_graph: bool
    under_load: bool = False


class PartPrecision(RecordEntry):
    name: str
    nodes: str
    precision: str
    reason: str | None
    """Why the part is not in fewer bits. None where it has the fewest on offer."""
    share_of_work: float
    largest_value: float | None
    share_of_threshold: dict[str, float]
    """The error when it alone had each precision, where that was measured."""


class MixedPrecisionInfo(RecordEntry):
    model: str | None
    """The mixed model's path from `best/`. None where every part keeps its own precision."""
    margin: float
    calibration_samples: int
    share_of_work: dict[str, float] = {}
    """By precision, the largest first."""
    parts: list[PartPrecision]

    def summary(self) -> str:
        counts = Counter(part.precision for part in self.parts).most_common()
        return ", ".join(f"{counted(count, 'part')} in {precision}" for precision, count in counts)


class GraphForm(RecordEntry):
    model: str
    """The rewritten ONNX model, relative to `best/`."""
    changes: str
    """One sentence on what was changed."""


class Deployment(RecordEntry):
    """How to run the artifact as it was timed. Each backend sets the keys that apply to it."""

    trtexec: str | None = None
    profiles: list[dict[Literal["min", "opt", "max"], Shapes]] = []
    profile_of_shape: dict[str, int] = {}
    tensor_types: dict[Literal["inputs", "outputs"], dict[str, str]] = {}
    output_dims: dict[str, tuple[int, ...]] = {}
    shape_tensors: list[str] | None = None
    plugins: list[str] = []
    session: dict[str, Any] = {}
    precision: MixedPrecisionInfo | None = None
    graph: GraphForm | None = None


class Context(RecordEntry):
    """The sections that are known before the search. Only a model study has the first three."""

    workload: WorkloadInfo | None = None
    accuracy: AccuracyInfo | None = None
    method: Method | None = None
    environment: dict[str, Any] = {}
    settings: dict[str, Any] | None = None
    """What the user set, less the devices and a study file's commands. The first releases did not write it."""

    def label(self, metric: str) -> str:
        """A model's latency is one statistic of its runs, and is named with it."""
        if self.method and self.method.under_load and metric in {"latency", *STATISTICS}:
            return f"{self.method.statistic if metric == 'latency' else metric} latency under load"
        if not self.method or metric != "latency":
            return metric
        is_mixed = self.method.statistic == "median" and self.workload and len(self.workload.traffic) > 1
        return "weighted mean of median latencies" if is_mixed else f"{self.method.statistic} latency"

    def corrected(self, metrics: Iterable[str]) -> list[str]:
        """The metrics among these that optroute 0.1 measured otherwise for such a study."""
        if not self.workload or not self.method:
            return []
        changed = {"memory", *(QUANTILES if self.workload.traffic[1:] else ())}
        statistic = self.method.statistic
        named = {statistic if name == "latency" and statistic != "median" else name for name in metrics}
        return sorted(named & changed)


class _Outcome(RecordEntry):
    format: int
    verdict: Verdict
    explanation: list[str] = []
    """The verdict in sentences, as the terminal gives it."""
    speedup: Ratio | None
    route: dict[str, Value] | None
    artifact: Artifact | None
    route_credited: bool
    rebuild: list[str] | None = None
    backend: str
    objective: ObjectiveInfo
    winner: MeasuredRoute | None
    default: MeasuredRoute | None
    default_failure: Failure | None = None
    confirmation: ConfirmationInfo
    gains: dict[str, GroupGain]
    front: list[FrontPoint]
    importance: dict[str, Any] | None = None
    coverage: Coverage | None = None
    study: StudyInfo


class Record(Context, _Outcome):
    """The order of the bases puts the verdict at the top of the file."""

    warnings: list[str] = []
    optroute: str = ""
    written: str = ""
    deploy: Deployment | None = None
    files: dict[str, str | None] = {}
    """The hash of every other file that the delivery wrote, by its path in `best/`. Format 1 did not hash them all."""

    @property
    def is_settled(self) -> bool:
        """Whether its confirmation left no trial waiting."""
        return self.confirmation.complete and self.confirmation.unconfirmed_trial is None

    def artifacts(self) -> list[Artifact]:
        """The delivered file, and the default's where that is another."""
        default = self.default.artifact if self.default and self.verdict == "faster" else None
        return [artifact for artifact in (self.artifact, default) if artifact]

    def confirmed_goal(self, objective: Objective) -> int:
        names = [goal.name or None for goal in objective.goals]
        return names.index(self.objective.confirmed) if self.objective.confirmed in names else 0

    @field_serializer("speedup")
    def _write_speedup(self, speedup: Speedup | None) -> dict[str, float | None]:
        return asdict(speedup) if speedup else dict.fromkeys(("estimate", "low", "high"))

    @model_validator(mode="after")
    def _has_what_its_verdict_needs(self) -> Record:
        if self.verdict not in ("faster", "no-gain"):
            self.speedup = None  # The file has three nulls for it.
        needed = {"faster": ("winner", "default", "speedup"), "nothing-eligible": ()}.get(self.verdict, ("winner",))
        if lost := [name for name in needed if getattr(self, name) is None]:
            raise ValueError(f"it lacks {lost[0]!r}")
        if any((each.artifact is None) != (self.artifact is None) for each in (self.winner, self.default) if each):
            raise ValueError("it lacks an 'artifact'")
        return self


def read_record(best: Path) -> Record:
    """The record in a study's `best/`, or in a copy of it."""
    file = best / RECORD
    try:
        data = json.loads(file.read_bytes())
        if data["format"] <= FORMAT:
            record = Record.model_validate(data)
            record = _from_format_1(record) if record.format < 2 else record
            return record.model_copy(update={"format": FORMAT})  # Format 3 only added keys.
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{file} is damaged ({_cause(error)}). Write it again with `optroute finish DIR`.") from error
    raise InputError(f"{file} has format {data['format']}, newer than this optroute's {FORMAT}. Upgrade optroute.")


def write_record(record: Record, best: Path) -> None:
    write_atomically(best / RECORD, f"{to_json(record.to_json(), indent=2)}\n".encode())


def remove_env_values(best: Path) -> None:
    """Write an older record again if it holds values of `[command] env`. Whoever needs a damaged one reports it."""
    with suppress(InputError):
        record = read_record(best)
        read, stored = record.to_json(), json.loads((best / RECORD).read_bytes())
        if record.backend == "command" and any(read.get(key) != stored.get(key) for key in _MAY_QUOTE_ENV):
            write_record(record, best)


def _from_format_1(old: Record) -> Record:
    """Format 1 had no list of the delivered files, and held the values of `[command] env`."""
    data = old.to_json()
    deploy, of_knobs = data.get("deploy") or {}, set(map(spelled, (old.route or {}).values()))
    private: dict[str, str] = {}
    for env in (deploy.get("build_env", {}), deploy.get("run_env", {})):
        own = {name: value for name, value in env.items() if value not in of_knobs}
        env.update(hidden(own))
        private |= own
    # A record without a winner does not say what the values were, so none of the commands' output can stay in it.
    is_unknown = old.backend == "command" and not old.winner
    masked = (lambda _: "See `optroute show`.") if is_unknown else Mask(private).text
    for failure in filter(None, (data.get("default_failure"), *data["confirmation"]["rejected"])):
        failure["message"] = masked(failure["message"])
    for key in {"warnings", "explanation"} & data.keys():
        data[key] = [] if is_unknown else list(map(masked, data[key]))
    mixed = (deploy.get("precision") or {}).get("model")
    files: dict[str, str | None] = dict.fromkeys(
        filter(None, (deploy.get("options_file"), mixed, mixed and f"{mixed}.data"))
    )
    for artifact in (each.artifact for each in (old.winner, old.default) if each and each.artifact):
        files |= {str(Path(artifact.path).parent / name): expected for name, expected in artifact.files.items()}
    return Record.model_validate({**data, "files": files})


def _cause(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    problem = error.errors()[0]
    place = ".".join(map(str, problem["loc"]))
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    return f"it lacks {place!r}" if problem["type"] == "missing" else f"{place!r} has a wrong value"
