"""Which of layers and kernels a profile gives. The driver and the context are synthetic."""

from types import SimpleNamespace

import pytest
from cuda.bindings import driver as bindings

from optroute.backends.tensorrt import profiler
from optroute.backends.tensorrt.stream import Stream
from tests.support.cuda_driver import Driver

REGION, KERNELS = "{ForeignNode[a...b]}", ["_mha_v2_0x1", "__myl_AddMul"]


class GraphDriver(Driver):
    """Each of its graphs has the two kernels, and any two events are 2 ms apart, so half of that is the events' own."""

    def _answer(self, name, *arguments):
        answers = {
            "cuGraphGetNodes": lambda graph, count=0: [1, 2] if count else 2,
            "cuGraphNodeGetType": lambda node: bindings.CUgraphNodeType.CU_GRAPH_NODE_TYPE_KERNEL,
            "cuGraphKernelNodeGetParams": lambda node: SimpleNamespace(func=node),
            "cuFuncGetName": lambda function: KERNELS[function - 1].encode(),
            "cuEventElapsedTime": lambda start, end: 2.0,
        }
        return answers[name](*arguments) if name in answers else super()._answer(name, *arguments)


@pytest.mark.parametrize(
    ("in_region", "lacks", "expected"),
    [
        (4, (), dict.fromkeys(KERNELS, 1)),
        (0.5, (), {"stem": 1, REGION: 0.5}),
        (4, ("cuFuncGetName",), {"stem": 1, REGION: 4}),
    ],
)
def test_kernels_stand_in_for_regions_that_hide_most_of_the_time(monkeypatch, in_region, lacks, expected):
    GraphDriver(lacks=lacks).install(monkeypatch.setattr)
    context = SimpleNamespace(profiler=None)

    def enqueue():
        if context.profiler:
            context.profiler.report_layer_time("stem", 1)
            context.profiler.report_layer_time(REGION, in_region)

    assert {name: ms for name, _, ms in profiler.time_layers(context, Stream(), enqueue)} == expected
