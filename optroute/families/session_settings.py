"""ONNX Runtime's session settings and named graph optimisers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import psutil

from optroute.backends.family import BuildContext, Declaration, KnobFamily
from optroute.backends.onnxruntime.runner import DENORMALS_ENTRY, DISABLED_ENTRY, SESSION_ATTRIBUTES
from optroute.backends.selection import Selection
from optroute.hardware.host import usable_cores
from optroute.space import Knob, Route
from optroute.workload.types import Workload

_LEVELS = {
    "all": "ORT_ENABLE_ALL",
    "extended": "ORT_ENABLE_EXTENDED",
    "basic": "ORT_ENABLE_BASIC",
    "none": "ORT_DISABLE_ALL",
}
_ENTRIES = {
    "allow_spinning": "session.intra_op.allow_spinning",
    "disable_prepacking": "session.disable_prepacking",
    "denormal_as_zero": DENORMALS_ENTRY,
    "dynamic_block_base": "session.dynamic_block_base",
}
_PREFIX = "optimizer:"
# Each optimiser, with the operators that it rewrites.
_OPTIMIZERS = {
    "ConstantFolding": "",
    "ConstantSharing": "",
    "CommonSubexpressionElimination": "",
    "TransposeOptimizer": "Transpose",
    "ReshapeFusion": "Reshape",
    "GatherToSliceFusion": "Gather",
    "DivMulFusion": "Div",
    "Pad_Fusion": "Pad",
    "MatMulAddFusion": "MatMul",
    "MatMulScaleFusion": "MatMul",
    "MatmulTransposeFusion": "MatMul",
    "GemmActivationFusion": "Gemm MatMul",
    "GemmSumFusion": "Gemm",
    "GemmTransposeFusion": "Gemm",
    "ConvAddFusion": "Conv",
    "ConvMulFusion": "Conv",
    "ConvBNFusion": "BatchNormalization",
    "ConvActivationFusion": "Conv",
    "ConvAddActivationFusion": "Conv",
    "NchwcTransformer": "Conv",
    "GeluFusionL1": "Erf",
    "GeluFusionL2": "Erf",
    "BiasGeluFusion": "Erf Gelu",
    "FastGeluFusion": "Tanh",
    "QuickGeluFusion": "Sigmoid",
    "LayerNormFusionL1": "ReduceMean",
    "LayerNormFusionL2": "ReduceMean",
    "SimplifiedLayerNormFusion": "ReduceMean",
    "SkipLayerNormFusion": "ReduceMean LayerNormalization",
    "EmbedLayerNormFusion": "ReduceMean LayerNormalization",
    "AttentionFusion": "Softmax",
    "DynamicQuantizeMatMulFusion": "DynamicQuantizeLinear",
    "MatMulIntegerToFloatFusion": "MatMulInteger",
}
_OF_THE_LAST_LEVEL = ("NchwcTransformer", "ConvAddActivationFusion")
_WITH_A_LAYOUT = frozenset({"Conv", "FusedConv", "MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"})
"""NchwcTransformer packs their channels in blocks of the CPU's vector width, which another CPU would misread."""


@dataclass(frozen=True)
class SessionSettings(KnobFamily):
    operators: frozenset[str] | None = None

    backends = ("onnxruntime",)

    @classmethod
    def create(cls, workload: Workload | None) -> SessionSettings:
        return cls(workload.model.operators if workload else None)

    def declare(self, config: Any, selection: Selection) -> Declaration:
        return Declaration(_knobs(self.operators))

    def configure(self, build: BuildContext, route: Route) -> dict[str, Any]:
        """The optimisers turn the model into the artifact. The other settings apply when that runs."""
        import onnxruntime

        route = {**{knob.name: knob.default for knob in _knobs(self.operators)}, **route}
        level, session = _LEVELS[str(route["graph_optimization_level"])], _session(route)
        has_layout = self.operators is None or self.operators & _WITH_A_LAYOUT
        if level == _LEVELS["all"] and route[f"{_PREFIX}NchwcTransformer"] and has_layout:
            # The last level is left to the machine that loads the file. The others have had their turn by then.
            level, session["graph_optimization_level"] = _LEVELS["extended"], level
            done = (name for name in _OPTIMIZERS if name not in _OF_THE_LAST_LEVEL or not route[_PREFIX + name])
            session["config_entries"][DISABLED_ENTRY] = ";".join(done)
        build.config.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
        approximates = str(int(route["gelu_approximation"]))
        build.config.add_session_config_entry("optimization.enable_gelu_approximation", approximates)
        build.arguments["disabled_optimizers"] = [name for name in _OPTIMIZERS if not route[_PREFIX + name]]
        return {"session": session}


def _knobs(operators: frozenset[str] | None) -> list[Knob]:
    """An optimiser with nothing to rewrite among `operators` is less likely to be tried."""
    cores = usable_cores()
    physical = min(cores, psutil.cpu_count(logical=False) or cores)
    threads = sorted({cores, physical, *(2**power for power in range(cores.bit_length()))})
    settings = [
        Knob("graph_optimization_level", list(_LEVELS), help="Which tiers of graph rewrites run", prior=2),
        Knob("intra_op_num_threads", threads, physical, help="Threads that share one operator", prior=4),
        Knob("execution_mode", ["sequential", "parallel"], help="Whether independent operators overlap", prior=2),
        Knob("inter_op_num_threads", threads, physical, help="Threads that run operators, in parallel mode"),
        Knob("enable_mem_pattern", [True, False], help="Plan one block of memory from an earlier run", prior=2),
        Knob("enable_cpu_mem_arena", [True, False], help="Keep freed memory for the next run", prior=2),
        Knob("allow_spinning", [True, False], help="Idle threads spin instead of sleeping", prior=2),
        Knob("disable_prepacking", [False, True], help="Leave weights in the model's own layout"),
        Knob("dynamic_block_base", [0, 2, 4], help="Split parallel loops into shrinking blocks; 0 is off", prior=2),
        Knob("denormal_as_zero", [False, True], help="Flush the tiniest floats to zero", numerics=True),
        Knob("gelu_approximation", [False, True], help="Compute GELU through tanh", numerics=True),
    ]
    return settings + [
        Knob(_PREFIX + name, [True, False], help="Whether this graph rewrite runs", prior=_prior(needs, operators))
        for name, needs in _OPTIMIZERS.items()
    ]


def _prior(needs: str, operators: frozenset[str] | None) -> float:
    return 1.0 if operators is None or not needs or operators.intersection(needs.split()) else 0.1


def _session(route: Route) -> dict[str, Any]:
    """The settings that the artifact runs with. Its graph is rewritten already."""
    parallel = route["execution_mode"] == "parallel"
    return {
        "graph_optimization_level": "ORT_DISABLE_ALL",
        "execution_mode": "ORT_PARALLEL" if parallel else "ORT_SEQUENTIAL",
        **{name: route[name] for name in SESSION_ATTRIBUTES if parallel or name != "inter_op_num_threads"},
        "config_entries": {entry: str(int(route[name])) for name, entry in _ENTRIES.items()},
    }
