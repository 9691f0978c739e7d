"""Families of knobs. Each owns its knobs from their declaration to what the record says of them."""

from __future__ import annotations

from pkgutil import resolve_name

from optroute.backends.family import KnobFamily

# In the order of their knobs in a space. They are named here and not imported, so that a worker loads only its own.
FAMILIES = [
    "optroute.families.session_settings:SessionSettings",
    "optroute.families.builder_settings:BuilderSettings",
    "optroute.families.build_routes.family:BuildRoutes",
    "optroute.families.graph.on_tensorrt:FormsOnTensorRT",
    "optroute.families.graph.on_onnxruntime:FormsOnOnnxRuntime",
    "optroute.families.profiles:Profiles",
    "optroute.families.precision:Precision",
    "optroute.families.mixed_precision.on_tensorrt:MixedOnTensorRT",
    "optroute.families.mixed_precision.on_onnxruntime:MixedOnOnnxRuntime",
    "optroute.families.variants:Variants",
    "optroute.families.serving:ServingOnTensorRT",
    "optroute.families.serving:ServingOnOnnxRuntime",
]


def registered() -> list[type[KnobFamily]]:
    return list(map(resolve_name, FAMILIES))
