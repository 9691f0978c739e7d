"""A whole family of knobs in one file. It writes a number of the route into the model's metadata."""

from dataclasses import replace

from optroute import families
from optroute.backends.family import Declaration, KnobFamily
from optroute.space import Knob


class Stamps(KnobFamily):
    backends = ("tensorrt", "onnxruntime")

    def declare(self, config, selection):
        return Declaration([Knob("stamp", [0, 1, 2], help="A number in the metadata")], first=[{"stamp": 2}])

    def rewrite(self, model, route, scratch):
        if not route.get("stamp"):
            return model
        import onnx

        proto = onnx.load(model.path)
        onnx.helper.set_model_props(proto, {"stamp": str(route["stamp"])})
        onnx.save(proto, scratch / "stamped.onnx")
        return replace(model, path=scratch / "stamped.onnx", weights=())

    def configure(self, build, route):
        return {"stamp": route.get("stamp", 0)}

    def cache_key(self, route, shared):
        return {name: value for name, value in route.items() if name != "stamp"}


def register(monkeypatch):
    """The line that `FAMILIES` would get."""
    monkeypatch.setattr(families, "FAMILIES", [*families.FAMILIES, "tests.support.family:Stamps"])
