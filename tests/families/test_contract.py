"""What every registered family promises, on each of its backends. TensorRT-RTX builds without a GPU."""

import json
import pickle
from itertools import count

import numpy as np
import pytest

from optroute import families
from optroute.families.graph.family import GraphForms
from optroute.families.setup import create
from optroute.settings import Settings
from tests.support import attention, models
from tests.support.family import Stamps, register
from tests.support.routes import EXAMPLE, with_routes
from tests.support.workloads import backend_for

# The settings that turn a family on, where it has any.
ASKING = {
    "BuildRoutes": {"routes": EXAMPLE},
    "Profiles": {"profiles": 2},
    "Precision": {"precision": "fp32,fp16"},
    "MixedOnTensorRT": {"mixed_precision": "fp16"},
    "MixedOnOnnxRuntime": {"mixed_precision": "int8", "inputs": "samples.npz"},
    "Variants": {"variant": "half.onnx"},
    "ServingOnTensorRT": {"batches": "1,4", "streams": "1,2"},
    "ServingOnOnnxRuntime": {"batches": "1,4", "streams": "1,2"},
}
CASES = [(family, name) for family in (*families.registered(), Stamps) for name in family.backends]
pytestmark = pytest.mark.parametrize(("kind", "name"), CASES, ids=lambda part: getattr(part, "__name__", part))


@pytest.fixture
def make(kind, name, tmp_path, monkeypatch):
    """Gives the backend and the family in it, with the family turned on or not."""
    register(monkeypatch)
    monkeypatch.chdir(tmp_path)
    model, row = models.perceptron(tmp_path / "model.onnx", batch="n"), "32"
    if issubclass(kind, GraphForms):
        model, row = attention.layer(model, mask="causal"), "5x8"
    models.half(tmp_path / "half.onnx", batch="n")
    np.savez("samples.npz", x=np.random.default_rng(0).normal(size=(2, 4, 32)).astype(np.float32))

    def made(asked=True):
        (folder := tmp_path / f"asked-{asked}").mkdir()
        given = ASKING.get(kind.__name__, {}) if asked else {}
        backend = backend_for(name, model, folder, shapes=f"4x{row}", max_shapes=f"8x{row}", **given)
        return backend, next(family for family in backend.families if type(family) is kind)

    return made


@pytest.fixture
def declared(make, kind, monkeypatch):
    """The backend, the family, and the names of the family's knobs."""
    backend, family = make()
    if kind.__name__ == "BuildRoutes":
        with_routes(monkeypatch)
    declaration = family.declare(backend.new_config(), backend.selection)
    own = {knob.name for knob in (*declaration.knobs, *declaration.optional)}
    names = [knob.name for knob in backend.describe().space if knob.name in own]
    assert names
    return backend, family, names


@pytest.fixture
def build(tmp_path):
    numbers = count()

    def built(backend, route):
        (folder := tmp_path / f"build-{next(numbers)}").mkdir()
        made = backend.build(route, folder / backend.artifact_name)
        assert [file.name for file in folder.iterdir()] == [backend.artifact_name]
        return made

    return built


def test_its_identity_is_empty_unasked_and_tells_that_it_was_asked(make, kind):
    """Otherwise older studies would not resume, or an artifact would be reused where it does not apply."""
    unasked, asked = make(asked=False)[1].identity(), make()[1].identity()
    assert {key: value for key, value in unasked.items() if value} in ({}, {"precision": "fp32"})
    assert (asked != unasked) == (kind.__name__ in ASKING)


def test_it_lists_its_knobs_without_a_model(make, kind):
    backend = make(asked=False)[0]
    space = backend.declare([create(kind, None, vars(Settings()))], backend.selection).space
    assert {knob.name for knob in space} <= {knob.name for knob in backend.describe().space}


def test_it_declares_the_same_in_a_worker_and_its_own_routes_are_allowed(declared):
    backend, family, _ = declared
    description = backend.describe()
    assert pickle.loads(pickle.dumps(backend)).describe().space.to_json() == description.space.to_json()
    declaration = family.declare(backend.new_config(), backend.selection)
    for route in (*declaration.first, *declaration.guesses, *declaration.cheap):
        assert description.space.allows(description.space.encode(route))


def test_a_route_without_its_knobs_builds_the_default_and_a_change_shows_in_the_build(declared, build):
    backend, family, names = declared
    if names[0] in family.run_time_knobs:
        pytest.skip("no build reads it")
    space = backend.describe().space
    default = build(backend, space.default)
    without = {name: value for name, value in space.default.items() if name not in names}
    assert build(backend, without).details == default.details
    builds = (build(backend, {**space.default, names[0]: value}) for value in space[names[0]].values)
    changed = next((made for made in builds if made != default), None)
    assert changed is not None
    assert json.loads(json.dumps(changed.details)) == changed.details


@pytest.mark.parametrize("shared", [False, True])
def test_its_cache_key_leaves_other_knobs_alone(declared, shared):
    backend, family, names = declared
    others = {"another": 1, "-another": "on"}
    key = family.cache_key({**{name: backend.describe().space[name].default for name in names}, **others}, shared)
    assert {name: value for name, value in key.items() if name not in names} == others
