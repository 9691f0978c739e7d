"""Reading a model repository with Triton's own schema, and the rules by which its server accepts and runs a config."""

import runpy
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest
from google.protobuf import text_format


@cache
def schema():
    """It is loaded by its path, since its package imports grpc."""
    if not (package := find_spec("tritonclient")):
        pytest.skip("needs Triton's schema: pip install --no-deps tritonclient")
    return runpy.run_path(str(Path(package.origin).parent / "grpc" / "model_config_pb2.py"))


def read_config(folder):
    """The config of a model's folder, once it has passed the checks that the server makes on loading."""
    config = text_format.Parse((folder / "config.pbtxt").read_text(encoding="utf-8"), schema()["ModelConfig"]())
    assert config.name == folder.name
    assert config.max_batch_size or not config.HasField("dynamic_batching")
    for tensor in (*config.input, *config.output):
        assert tensor.data_type and tensor.dims and all(size > 0 or size == -1 for size in tensor.dims)
        assert config.max_batch_size or not tensor.HasField("reshape")
    inputs = {tensor.name: tensor for tensor in config.input}
    for request in config.model_warmup:
        assert 1 <= request.batch_size <= max(1, config.max_batch_size)
        assert set(request.inputs) == set(inputs)
        for name, given in request.inputs.items():
            assert given.data_type == inputs[name].data_type and _fits(given.dims, inputs[name].dims)
    for graph in config.optimization.cuda.graph_spec:
        assert 1 <= graph.batch_size <= config.max_batch_size if config.max_batch_size else graph.batch_size == 0
        assert set(graph.input) == set(inputs)
        assert all(_fits(shape.dim, dims_of(inputs[name])) for name, shape in graph.input.items())
    return config


def dims_of(tensor):
    return list(tensor.reshape.shape if tensor.HasField("reshape") else tensor.dims)


def signature(config):
    """Each tensor's type and whole shape, as the server compares them with the file's."""
    batch = [-1] if config.max_batch_size else []
    return {
        tensor.name: (schema()["DataType"].Name(tensor.data_type), [*batch, *dims_of(tensor)])
        for tensor in (*config.input, *config.output)
    }


def profile_chosen(config, profiles, shapes):
    """Among the loaded profiles that accept a request, the nearest by Triton's measure, and on a tie the lowest."""
    distances = {}
    for index in sorted(map(int, config.instance_group[0].profile or ["0"])):
        low, opt, high = (profiles[index][end] for end in ("min", "opt", "max"))
        if all(low[name][i] <= size <= high[name][i] for name in shapes for i, size in enumerate(shapes[name])):
            distances[index] = 0
            for name, shape in shapes.items():
                distances[index] += abs(opt[name][0] - (shape[0] if config.max_batch_size else 1))
                distances[index] += sum(abs(opt[name][i] - shape[i - 1]) for i in range(1, len(shape)))
    return min(distances, key=distances.get, default=None)


def _fits(shape, dims):
    return len(shape) == len(dims) and all(dim in (-1, size) for size, dim in zip(shape, dims, strict=True))
