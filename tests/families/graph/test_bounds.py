"""The ranges that are proved of a mask hold whenever it is computed."""

import numpy as np
import onnx_ir as ir
from hypothesis import given, settings
from hypothesis import strategies as st

from optroute.families.graph.bounds import Prover
from optroute.families.graph.folding import folded
from optroute.onnx_graph.editing import Graph
from tests.support.attention import session
from tests.support.models import write_model

SOURCES = """sizes = Shape(x)  n = Gather(sizes, zero)  line = Range(zero, n, one)
    square = Concat<axis = 0>(sizes, sizes)
    t0 = Unsqueeze(line, first)  t1 = Unsqueeze(line, second)  t2 = Unsqueeze(x, first)
    t3 = ConstantOfShape<value = int64[1] {1}>(square)"""
STEPS = [
    *(f"{{out}} = {operator}({{a}}, {{b}})" for operator in ("Add", "Sub", "Mul")),
    *(
        f"c{{out}} = {operator}({{a}}, {{b}})  {{out}} = Cast<to = 7>(c{{out}})"
        for operator in ("Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal")
    ),
    *(
        f"a{{out}} = Cast<to = 9>({{a}})  b{{out}} = Cast<to = 9>({{b}})  c{{out}} = {operator}(a{{out}}, b{{out}}) "
        "d{out} = Not(c{out})  {out} = Where(d{out}, {a}, {b})"
        for operator in ("And", "Or")
    ),
    *(
        f"e{{out}} = Expand({{a}}, square)  {{out}} = Trilu<upper = {upper}>(e{{out}}, {diagonal})"
        for upper in (0, 1)
        for diagonal in ("minus", "zero", "one")
    ),
    "{out} = Transpose({a})",
    "a{out} = Cast<to = 9>({a})  b{out} = Cast<to = 2>(a{out})  c{out} = Cast<to = 2>(one) "
    "d{out} = Sub(b{out}, c{out})  e{out} = Greater(d{out}, c{out})  {out} = Cast<to = 7>(e{out})",
    "{out} = Sub({a}, one)",
    "{out} = Slice({a}, first, sizes, second)",
    "{out} = Slice({a}, back, far, second, back)",
]


@settings(max_examples=120)
@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=5))
def test_computed_values_lie_within_their_proved_ranges(tmp_path_factory, steps):
    names = [f"t{at}" for at in range(4 + len(steps))]
    body = " ".join(
        step.format(out=names[at], a=names[a % at], b=names[b % at]) for at, (step, a, b) in enumerate(steps, 4)
    )
    constants = """int64 zero = {0}, int64 one = {1}, int64 minus = {-1},
        int64[1] first = {0}, int64[1] second = {1}, int64[1] back = {-1}, int64[1] far = {-99}"""
    outputs = ", ".join(f"int64[?, ?] {name}" for name in names)
    graph = f"g (int64[n] x) => ({outputs}) <{constants}> {{ {SOURCES} {body} }}"
    model = write_model(tmp_path_factory.mktemp("bounds") / "model.onnx", graph)
    values, prover = ir.convenience.create_value_mapping(folded(Graph.load(model)).graph), Prover({})
    run, rng = session(model), np.random.default_rng(0)
    for size in (1, 2, 5):
        for name, array in zip(names, run.run(None, {"x": rng.integers(-3, 4, size)}), strict=True):
            for part, (low, high) in zip((array, array[:, 0]), prover.bounds(values[name]), strict=True):
                assert low <= part.min() <= part.max() <= high, name
