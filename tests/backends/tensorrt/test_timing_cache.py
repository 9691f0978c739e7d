"""Who shares a timing cache, and on a GPU, that TensorRT's own log shows no timing to be skipped wrongly."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from optroute.backends.tensorrt import library
from optroute.backends.tensorrt.timing_cache import CHECKED_VERSIONS, CacheFiles, timing_cache
from optroute.families import registered
from optroute.families.setup import create
from optroute.settings import Settings
from tests.support import models
from tests.support.workloads import tensorrt_for

FAMILIES = [create(family, None, vars(Settings())) for family in registered()]
LEVEL = "builder_optimization_level"
DEFAULT = {
    LEVEL: 3,
    "max_aux_streams": -1,
    "profile:exact:8x32": False,
    "avg_timing_iterations": 1,
    "workspace": "default",
    "tf32": True,
    "sparse_weights": False,
    "tactics:cudnn": True,
    "tactics:edge_mask_convolutions": True,
    "own_kernels_only": True,
    "-kgen:tiling": "2",
}
SHARING = [{"tf32": False}, {"sparse_weights": True}, {LEVEL: 4}, {"tactics:cudnn": False}]
APART = [
    {LEVEL: 2},
    {LEVEL: 5},
    {"avg_timing_iterations": 4},
    {"workspace": "256MiB"},
    {"tactics:edge_mask_convolutions": False},
    {"own_kernels_only": False},
    {"-kgen:tiling": "0"},
]


def files(changes, version="8.6.1", gpu="H100"):
    return CacheFiles.of(Path("caches"), {"GPU": gpu, "TensorRT": version}, {**DEFAULT, **changes}, FAMILIES)


@pytest.mark.parametrize("version", ["8.6.1", "11.1.0"])
def test_streams_and_profiles_split_no_cache(version):
    assert files({"max_aux_streams": 2, "profile:exact:8x32": True}, version) == files({}, version)


@pytest.mark.parametrize("changes", SHARING, ids=str)
def test_only_a_checked_version_shares_between_routes(changes):
    assert files(changes).shared == files({}).shared
    assert files(changes).own != files({}).own
    assert files(changes, "11.1.0").shared == files(changes, "11.1.0").own != files({}, "11.1.0").own


@pytest.mark.parametrize("changes", APART, ids=str)
def test_a_knob_that_a_cache_could_hide_splits_the_shared_one(changes):
    assert files(changes).shared != files({}).shared


def test_external_kernels_split_the_shared_cache_once_they_are_timed():
    external = {"own_kernels_only": False}
    assert files({**external, "tactics:cudnn": False}).shared != files(external).shared


def test_another_gpu_or_version_shares_nothing():
    every = [files({}), files({}, gpu="A100"), files({}, version="8.6.0")]
    assert len({file for pair in every for file in (pair.own, pair.shared)}) == 6


def convolution(folder):
    """Pruned 2 in 4, so that sparse kernels apply."""
    weights = np.random.default_rng(0).normal(size=(32, 32, 3, 3)).astype(np.float32)
    weights[:, ::2] = 0
    graph = "g (float[1, 32, 8, 8] x) => (float[1, 32, 6, 6] y) { y = Conv(x, w) }"
    precision = {"precision": "fp16"} if library.version().startswith(CHECKED_VERSIONS) else {}
    return tensorrt_for(models.write_model(folder / "m.onnx", graph, w=weights), folder, **precision)


@pytest.fixture
def timed(monkeypatch, tmp_path):
    """Builds a route, and gives the kernels that were timed for each choice."""
    messages, log = [], type(library.logger()).log

    def recording(self, severity, message):
        messages.append(message)
        log(self, severity, message)

    monkeypatch.setattr(type(library.logger()), "log", recording)

    def build(backend, changes, caches=None):
        messages.clear()
        backend.build({**backend.describe().space.default, **changes}, tmp_path / "model.engine", caches)
        kernels, formats, runner = defaultdict(set), None, None
        for message in messages:
            formats = message if "Autotuning" in message else formats
            runner = message if "Timing Runner" in message else runner
            if "Fastest" not in message and (kernel := re.search(r"Tactic: (\S+) Time:", message)):
                kernels[formats, runner].add(kernel[1])
        return dict(kernels)

    return build


@pytest.mark.gpu
@pytest.mark.parametrize("changes", SHARING, ids=str)
def test_a_shared_cache_skips_only_choices_among_the_same_kernels(changes, timed, tmp_path):
    if not library.version().startswith(CHECKED_VERSIONS):
        pytest.skip("this TensorRT shares no cache between routes")
    backend, caches = convolution(tmp_path), tmp_path / "caches"
    default, cached, cold = timed(backend, {}, caches), timed(backend, changes, caches), timed(backend, changes)
    skipped = cold.keys() - cached.keys()
    assert skipped
    assert {choice: cold[choice] for choice in skipped} == {choice: default.get(choice) for choice in skipped}
    assert cached == {choice: cold[choice] for choice in cached}


@pytest.mark.gpu
def test_myelin_stays_out_of_the_shared_cache(timed, tmp_path):
    if not library.version().startswith(CHECKED_VERSIONS):
        pytest.skip("this TensorRT shares no cache between routes")
    backend, caches = convolution(tmp_path), tmp_path / "caches"
    compiled = {choice for choice in timed(backend, {LEVEL: 4}, caches) if "Myelin" in choice[1]}
    assert compiled
    assert compiled <= timed(backend, {LEVEL: 4, "tactics:cudnn": False}, caches).keys()


@pytest.mark.gpu
def test_builds_that_overlap_keep_each_others_timings(timed, tmp_path):
    backend, caches = convolution(tmp_path), tmp_path / "caches"
    description = backend.describe()
    shared = CacheFiles.of(caches, description.identity, description.space.default, backend.families)
    with timing_cache(library.builder().create_builder_config(), shared):
        assert timed(backend, {}, caches)
    assert not timed(backend, {}, caches)


@pytest.mark.gpu
def test_a_damaged_cache_means_a_cold_build(timed, tmp_path):
    backend, caches = convolution(tmp_path), tmp_path / "caches"
    cold = timed(backend, {}, caches)
    for file in caches.iterdir():
        file.write_bytes(b"not a cache" * 100)
    assert timed(backend, {}, caches) == cold
    assert not timed(backend, {}, caches)
