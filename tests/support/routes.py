"""A small catalogue of our own, and a double for the two attributes that TensorRT 11.1 adds to a builder config."""

import json
import os
from importlib import import_module
from unittest import mock
from weakref import WeakKeyDictionary

from optroute.families.build_routes import variable
from optroute.space.catalogue import Catalogue
from tests.support.program import ROOT
from tests.support.versions import Double, bindings_folder, only_rtx, pretend

_ENTRIES = [
    ("-fuse", "[on|off]", "on", "Join neighbouring layers."),
    ("-fuse:conv", "[on|off]", "on", "Join a convolution too."),
    ("-gen:tiles", "[0|1|2]", "2", "How much is tiled."),
    ("-gen:Wide", "[on|off]", "off", "Wider loads."),
    ("-gen:depth", "[1|2|...]", "0", "0: free choice, 1: flat, 2+: that deep."),
    ("-gen:sum_algo", "int", "0", "0: free choice, 1 or 2: a tree, 4: in tiles."),
    ("-gen:candidates", "int", "20", "How many kernels compete."),
    ("-attention:mha_loop_step", "int", "0", "0: free choice."),
    ("-gemm:fp16_acc", "[on|off]", "on", "Half-width sums."),
    ("-copies:ignore_alias_check", "[on|off]", "off", "Hope for the best."),
]
CATALOGUE_JSON = json.dumps(
    {
        "tuner_version": "1.2.3",
        "tuner_options": [
            {"option": name, "allowed_values": f"{name}={domain}", "default_value": default, "help": text}
            for name, domain, default, text in _ENTRIES
        ],
    }
)
CATALOGUE = Catalogue.parse(CATALOGUE_JSON, "the test catalogue")
EXAMPLE = "-fuse=[on|off] -gen:tiles=[0|1|2]"


def give_routes(tensorrt, dropping="", patch=setattr):
    """A route that holds the token `dropping` is lost without a word. Gives the list of the routes that were set."""
    held, seen = WeakKeyDictionary(), []

    def write(config, route):
        seen.append(route)
        held[config] = "" if dropping in route.split() else route

    patch(tensorrt.IBuilderConfig, "all_build_routes", property(lambda _: CATALOGUE_JSON))
    patch(tensorrt.IBuilderConfig, "build_route", property(lambda config: held.get(config, ""), write))
    return seen


def with_routes(monkeypatch, dropping=""):
    """TensorRT 11.1, for this process."""
    pretend("11.1", monkeypatch)
    return give_routes(import_module("tensorrt_rtx"), dropping, monkeypatch.setattr)


def ignore_the_variable(tensorrt, patch=setattr):
    """As a version would that does not read it."""
    build = tensorrt.Builder.build_serialized_network

    def without_it(*arguments):
        with mock.patch.dict(os.environ, {variable.NAME: ""}):
            return build(*arguments)

    patch(tensorrt.Builder, "build_serialized_network", without_it)


def without_routes(monkeypatch, folder):
    """For this process."""
    only_rtx()
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    ignore_the_variable(import_module("tensorrt_rtx"), monkeypatch.setattr)


def environment_with_routes(folder, dropping=""):
    bindings_folder("11.1")
    return _environment(folder, f"become_11_1(tensorrt_rtx, {dropping!r})")


def become_11_1(tensorrt, dropping):
    Double("11.1")
    give_routes(tensorrt, dropping)


def environment_without_routes(folder):
    return {**_environment(folder, "ignore_the_variable(tensorrt_rtx)"), "XDG_CACHE_HOME": str(folder)}


def _environment(folder, call):
    """For the command line and its workers, which find this module before TensorRT-RTX itself."""
    only_rtx()
    (folder / "double").mkdir()
    (folder / "double" / "tensorrt.py").write_text(
        f"import sys, tensorrt_rtx, tests.support.routes\ntests.support.routes.{call}\n"
        "sys.modules['tensorrt'] = tensorrt_rtx\n"
    )
    return {"PYTHONPATH": os.pathsep.join([str(folder / "double"), str(ROOT)]), "CUDA_VISIBLE_DEVICES": ""}
