"""TensorRT-RTX dressed as another version of TensorRT, by what that version's real bindings list.

RTX parses and builds. The version number, the builder's enums and the names on its configuration are the real ones,
and the timing cache is synthetic. `scripts/test` installs the bindings.
"""

import json
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache
from importlib import import_module
from importlib.util import find_spec

import pytest

from scripts.tensorrt_bindings import FOLDER

VERSIONS = ("8.6", "10.0", "10.16", "11.1")
_ENUMS = ("BuilderFlag", "NetworkDefinitionCreationFlag", "TacticSource", "PreviewFeature", "MemoryPoolType")
_NEED_WEAK_TYPING = {"FP16", "BF16", "INT8", "FP8", "OBEY_PRECISION_CONSTRAINTS", "PREFER_PRECISION_CONSTRAINTS"}
_ON_AT_FIRST = ("TF32", "FASTER_DYNAMIC_SHAPES_0805", "DISABLE_EXTERNAL_TACTIC_SOURCES_FOR_CORE_0805")


def only_rtx():
    if find_spec("tensorrt") or not find_spec("tensorrt_rtx"):
        pytest.skip("this needs TensorRT-RTX as the only TensorRT")


def bindings_folder(version):
    """On `PYTHONPATH`, it makes the real bindings `tensorrt`."""
    folder = FOLDER / version
    if not (folder / "api.json").exists():
        pytest.skip(f"scripts/tensorrt_bindings.py has not installed the bindings of TensorRT {version}")
    return folder


@cache
def real_api(version):
    return json.loads((bindings_folder(version) / "api.json").read_text())


def pretend(version, monkeypatch):
    """For this process."""
    only_rtx()
    return Double(version, lambda *change: monkeypatch.setattr(*change, raising=False))


@dataclass
class Build:
    network: object
    flags: set
    strongly_typed: bool
    layer_precisions: dict
    route: str


@dataclass
class TimingCache:
    routes: set = field(default_factory=set)

    def combine(self, input_cache, ignore_mismatch):
        self.routes |= input_cache.routes
        return True

    def serialize(self):
        return json.dumps(sorted(self.routes)).encode()


class Config:
    """What RTX's configuration cannot hold is kept here."""

    all_build_routes = build_route = ""

    def __init__(self, real, names):
        state = {"on": set(_ON_AT_FIRST), "pools": {}, "sources": 2**5 - 1, "cache": None}
        vars(self).update(_real=real, _names=names, _state=state)

    def __getattribute__(self, name):
        if not name.startswith("_") and name not in self._names:
            raise AttributeError(f"this version's IBuilderConfig has no {name}")
        return super().__getattribute__(name)

    def __getattr__(self, name):
        return getattr(self._real if name in self._names else None, name)

    def __setattr__(self, name, value):
        getattr(self, name)
        if hasattr(type(self), name):
            super().__setattr__(name, value)
        else:
            setattr(self._real, name, value)

    def get_flag(self, flag):
        return flag.name in self._state["on"]

    def set_flag(self, flag):
        self._state["on"].add(flag.name)

    def clear_flag(self, flag):
        self._state["on"].discard(flag.name)

    def get_preview_feature(self, feature):
        return self.get_flag(feature)

    def set_preview_feature(self, feature, enable):
        (self.set_flag if enable else self.clear_flag)(feature)

    def get_tactic_sources(self):
        return self._state["sources"]

    def set_tactic_sources(self, tactic_sources):
        self._state["sources"] = tactic_sources

    def get_memory_pool_limit(self, pool):
        return self._state["pools"].get(pool, 2**36)

    def set_memory_pool_limit(self, pool, pool_size):
        self._state["pools"][pool] = pool_size

    def create_timing_cache(self, serialized_timing_cache):
        return TimingCache(set(json.loads(serialized_timing_cache or "[]")))

    def set_timing_cache(self, cache, ignore_mismatch):
        self._state["cache"] = cache
        return True


class Double:
    def __init__(self, version, patch=setattr):
        self.builds = []
        self._api, self._trt = real_api(version), import_module("tensorrt_rtx")
        self._strongly_typed, self._precisions = False, {}
        trt, builder = self._trt, self._trt.Builder
        patch(trt, "__name__", "tensorrt")
        patch(trt, "__version__", self._api["version"])
        for name in _ENUMS:
            patch(trt, name, IntEnum(name, self._api["enums"][name]))
        config, names = type("IBuilderConfig", (Config,), {}), self._api["members"]["IBuilderConfig"]
        new_config, new_network = builder.create_builder_config, builder.create_network
        build = builder.build_serialized_network
        patch(trt, "IBuilderConfig", config)
        patch(builder, "create_builder_config", lambda real: config(new_config(real), names))
        patch(builder, "create_network", lambda real, flags=0: self._note_flags(flags) or new_network(real))
        patch(builder, "build_serialized_network", lambda real, *given: self._build(build, real, *given))
        if "set_output_type" in self._api["members"]["ILayer"]:
            patch(trt.ILayer, "set_output_type", lambda layer, index, dtype: None)
            patch(trt.ILayer, "precision", property(fset=self._note_precision))

    def _note_flags(self, flags):
        given = {flag.name for flag in self._trt.NetworkDefinitionCreationFlag if flags >> flag & 1}
        assert "EXPLICIT_BATCH" in given or not self._api["version"].startswith("8."), "8.6 parses ONNX only with it"
        self._strongly_typed = "STRONGLY_TYPED" in given or "FP16" not in self._api["enums"]["BuilderFlag"]
        self._precisions = {}

    def _note_precision(self, layer, dtype):
        self._precisions[layer.name] = dtype.name

    def _build(self, build, builder, network, config):
        flags = {flag.name for flag in self._trt.BuilderFlag if config.get_flag(flag)}
        route, timings = getattr(config, "build_route", ""), config._state["cache"] or TimingCache()
        self.builds.append(Build(network, flags, self._strongly_typed, self._precisions, route))
        if self._strongly_typed and (flags & _NEED_WEAK_TYPING or self._precisions):
            return None
        timings.routes.add(route)
        return build(builder, network, config._real)
