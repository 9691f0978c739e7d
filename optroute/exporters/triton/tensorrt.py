"""A delivered engine in Triton's TensorRT backend."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from optroute.backends.serving import streams_of
from optroute.backends.tensorrt.profile import Profile
from optroute.errors import InputError
from optroute.exporters.triton.config import DYNAMIC, Serving, Tensor, timed_traffic
from optroute.exporters.triton.text_format import Symbol
from optroute.record import Deployment
from optroute.study.storage.delivered import DeliveredModel
from optroute.text import counted
from optroute.workload.types import Shapes


def engine_serving(delivered: DeliveredModel, only_profile: int | None) -> Serving:
    deploy = Deployment(**delivered.winner.build.details)
    profiles = dict(enumerate(map(Profile.from_json, delivered.winner.build.details["profiles"])))
    inputs, outputs = _inputs(deploy, profiles[0]), _outputs(delivered, deploy)
    if only_profile is not None:
        if only_profile not in profiles:
            raise InputError(f"The engine has {counted(len(profiles), 'profile')}, counted from 0. Correct --profile.")
        profiles = {only_profile: profiles[only_profile]}
    widest = profiles[min(profiles)]
    traffic = [served for served in timed_traffic(delivered) if widest.accepts(served.shapes)]
    as_graph = {shape.label for shape in delivered.winner.timing.shapes if shape.cuda_graph}
    graphs = [served for served in traffic if served.label in as_graph]
    notes = list(_environment_notes(delivered, deploy))
    if graphs and deploy.shape_tensors:
        notes.append("Triton captures no CUDA graph for an engine with a shape tensor, so it is slower than timed.")
    if scalars := [tensor.name for tensor in (*inputs, *outputs) if not tensor.dims]:
        raise InputError(
            f"Triton's TensorRT backend cannot serve a scalar, and {scalars[0]!r} is one. "
            "Give it the shape [1] in the model, and tune that."
        )
    group = {
        "kind": Symbol("KIND_GPU"),
        "count": streams_of(delivered.winner.route),
        "profile": tuple(map(str, profiles)),
    }
    return Serving(
        backend="tensorrt",
        file_name="model.plan",
        inputs=inputs,
        outputs=outputs,
        traffic=traffic,
        largest=widest.largest,
        settings={"instance_group": group},
        graphs=[] if deploy.shape_tensors else graphs,
        profiles=profiles,
        profile_of_shape=deploy.profile_of_shape,
        notes=notes,
    )


def _inputs(deploy: Deployment, general: Profile) -> list[Tensor]:
    inputs = []
    for name, dtype in deploy.tensor_types["inputs"].items():
        ends = zip(general.smallest[name], general.largest[name], strict=True)
        dims = tuple(low if low == high else DYNAMIC for low, high in ends)
        is_shape = name in (deploy.shape_tensors or ())
        # The first releases did not record which inputs are shape tensors. Triton finds them out by itself.
        may_be_shape = deploy.shape_tensors is None and "int" in dtype and len(dims) < 2 and DYNAMIC not in dims
        inputs.append(Tensor(name, dtype, dims, is_shape, takes_zeros=not (is_shape or may_be_shape)))
    return inputs


def _outputs(delivered: DeliveredModel, deploy: Deployment) -> list[Tensor]:
    outputs = []
    for name, dtype in deploy.tensor_types["outputs"].items():
        if (dims := deploy.output_dims.get(name, delivered.workload.model.outputs[name].dims)) is None:
            raise InputError(
                f"Triton needs the rank of {name!r}, which this result from an earlier optroute does not record. "
                "Tune it again with `optroute tune --from`, and export that."
            )
        outputs.append(Tensor(name, dtype, tuple(dim if isinstance(dim, int) else DYNAMIC for dim in dims)))
    return outputs


def _environment_notes(delivered: DeliveredModel, deploy: Deployment) -> Iterator[str]:
    version, gpu = (delivered.record.environment.get(key) for key in ("tensorrt", "gpu"))
    if str(version).startswith("RTX"):
        yield f"TensorRT {version} built the engine, and Triton cannot load those. Tune with TensorRT itself."
    else:
        yield f"The engine needs a release of Triton that has TensorRT {version}, and this kind of GPU: {gpu}."
    if deploy.plugins:
        names = ";".join(Path(plugin).name for plugin in deploy.plugins)
        yield (
            f"The engine needs plugins, which only the server can load. Copy {', '.join(deploy.plugins)} to it, and "
            f"start it with their paths in --backend-config='tensorrt,plugins={names}'. Triton only opens a library, "
            "and never calls its getCreators. If a library relies on that call, rebuild it with "
            "REGISTER_TENSORRT_PLUGIN."
        )


def profile_notes(serving: Serving, batches: bool) -> Iterator[str]:
    for served in serving.traffic if serving.profiles else ():
        accepting = {index: each for index, each in serving.profiles.items() if each.accepts(served.shapes)}
        distances = {index: _distance(each, served.shapes, batches) for index, each in accepting.items()}
        chosen = min(distances, key=distances.__getitem__)  # Triton gives a tie to the lowest index.
        if chosen != (timed_on := serving.profile_of_shape[served.label]):
            yield (
                f"{served.label} was timed on profile {timed_on}, but Triton will run it on profile {chosen}, which is "
                f"likely to be slower. To keep the gain, export again with --profile {timed_on} and another --name, "
                "and send requests of that shape to that model."
            )
    if only := min(serving.profiles, default=0):
        yield f"Only profile {only} is loaded, so this model accepts no shape but {serving.traffic[0].label}."


def _distance(profile: Profile, shapes: Shapes, batches: bool) -> int:
    """Triton puts the batch size, or else 1, before the whole shape, so it compares each axis with the one before."""
    return sum(
        abs(opt - size)
        for name, shape in shapes.items()
        for opt, size in zip(profile.tuned_for[name], (shape[0] if batches else 1, *shape), strict=False)
    )
