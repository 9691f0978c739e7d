"""Every name, enum and call of TensorRT in optroute and its doubles, against the real bindings of each version."""

import ast
import inspect
import re
from functools import cache

import pynvml
import pytest
from cuda.bindings import driver

from optroute.backends.tensorrt import library
from scripts.tensorrt_bindings import describe
from tests.support import versions
from tests.support.program import ROOT
from tests.support.tensorrt_uses import accepts, names_defined, overloads, uses_in
from tests.support.versions import VERSIONS, real_api

# The names that are used where a test of another name has shown that they exist, with the versions that lack them.
LACKING = {
    "device_memory_size": ["11.1"],
    "build_route": ["8.6", "10.0", "10.16"],
    "TilingOptimizationLevel": ["8.6", "10.0"],
    "STRONGLY_TYPED": ["8.6"],
    "precision": ["11.1"],
    "set_output_type": ["11.1"],
}
SOURCES = {path: path.read_text(encoding="utf-8") for path in sorted(ROOT.glob("optroute/**/*.py"))}
DOUBLES = [ROOT / "tests" / "support" / f"{name}.py" for name in ("versions", "routes", "scripted_gpu")]


@cache
def trees():
    return {path: ast.parse(text) for path, text in SOURCES.items()}


@cache
def every_api():
    return [describe(library.tensorrt())["members"], *(real_api(version)["members"] for version in installed())]


def installed():
    return [version for version in VERSIONS if (versions.FOLDER / version).exists()]


@cache
def own_names():
    return names_defined(trees().values())


def uses_of(tree):
    return list(uses_in(tree, every_api(), own_names()))


@cache
def uses():
    """Code reaches TensorRT through its backend, or through the objects that a family is given."""
    near = re.compile(r"backends[./]tensorrt|\bBuildContext\b|\btrt\.")
    found = {path: tree for path, tree in trees().items() if near.search(f"{path} {SOURCES[path]}")}
    found |= {path: ast.parse(path.read_text(encoding="utf-8")) for path in DOUBLES}
    return {str(path.relative_to(ROOT)): uses_of(tree) for path, tree in found.items()}


def mismatches(found, version):
    api, asked = real_api(version)["members"], {use.name for use in found if use.is_question}
    for use in found:
        if all(overloads(other, use) is None for other in every_api()):
            yield f"no version has {use.name}"
        elif (signatures := overloads(api, use)) is None:
            if use.name not in asked and version not in LACKING.get(use.name, ()):
                yield f"{version} lacks {use.name}"
        elif use.call and signatures and not any(accepts(signature, use.call) for signature in signatures):
            yield f"{use.name} takes {signatures}"


@pytest.mark.parametrize("version", VERSIONS)
def test_what_the_code_uses_is_in_the_real_bindings(version):
    assert [(file, wrong) for file, found in uses().items() for wrong in mismatches(found, version)] == []
    names = {use.name for found in uses().values() for use in found}
    assert {"execute_async_v3", "parse_from_file", "set_shape_input", "SPARSE_WEIGHTS", "RELU", *LACKING} <= names


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ("self._context.execute_async_v2(bindings, stream)", "11.1 lacks execute_async_v2"),
        ("anything.get_binding_shape(0)", "11.1 lacks get_binding_shape"),
        ("config.set_flag(trt.BuilderFlag.FP16)", "11.1 lacks FP16"),
        ("recipe = 'config.set_flag(trt.BuilderFlag.FP16)'", "11.1 lacks FP16"),
        ("Flag('SPARSE_WEIGHT')", "no version has SPARSE_WEIGHT"),
        ("engine.get_tensor_nam(0)", "no version has get_tensor_nam"),
        ("config.set_timing_cache(cache)", "set_timing_cache takes [['cache', 'ignore_mismatch']]"),
        ("context.execute_async_v3(stream=0)", "execute_async_v3 takes [['stream_handle']]"),
    ],
)
def test_the_check_notices(code, complaint):
    assert list(mismatches(uses_of(ast.parse(code)), "11.1")) == [complaint]


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    ("double", "real"), [(versions.Config, "IBuilderConfig"), (versions.TimingCache, "ITimingCache")]
)
def test_the_doubles_have_the_real_signatures(version, double, real):
    for name, method in inspect.getmembers(double, inspect.isfunction):
        if not name.startswith("_"):
            assert [list(inspect.signature(method).parameters)[1:]] == real_api(version)["members"][real][name]


def test_what_the_code_uses_of_cuda_and_nvml_is_in_their_bindings():
    text = "\n".join(SOURCES.values())
    of_cuda = set(re.findall(r"""["'.](cu[A-Z][A-Za-z]+|CU[a-z]\w+)\b""", text))
    of_nvml = set(re.findall(r"nvml\.((?:nvml|NVML)\w+)", text))
    assert "cuEventElapsedTime" in of_cuda
    assert "nvmlInit" in of_nvml
    assert [name for name in of_cuda if not hasattr(driver, name)] == []
    assert [name for name in of_nvml if not hasattr(pynvml, name)] == []
