from optroute.api.planning import set_up
from optroute.api.tune import settings_for
from optroute.study.events import Listener
from tests.support import models
from tests.support.workloads import tensorrt_for


def test_profiles_without_a_range_get_a_note(model):
    with set_up(settings_for(model, {"backend": "tensorrt", "profiles": 2}), Listener(), runs=False) as setup:
        assert "no profile plan" in setup.context.workload.notes[-1]


def test_the_heaviest_shapes_go_first_and_no_route_has_too_many_profiles(tmp_path):
    model = models.perceptron(tmp_path / "m.onnx", batch="n")
    description = tensorrt_for(model, tmp_path, shapes=["1x32@1", "2x32@3", "4x32@2"], profiles=3).describe()
    assert description.first[0] == {"profile:exact:2x32": True, "profile:exact:4x32": True}
    of_profiles = [rule for rule in description.space.forbid if any(name.startswith("profile:") for name in rule)]
    assert of_profiles == [{name: [True] for name in (*description.first[0], "profile:exact:1x32")}]
    assert description.space["profile:tuned_for"].values == ("2x32", "4x32", "1x32")
