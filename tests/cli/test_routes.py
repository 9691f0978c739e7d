import json

import pytest
from typer.testing import CliRunner

from optroute.cli.app import make_app
from tests.support.program import optroute
from tests.support.routes import CATALOGUE_JSON, EXAMPLE


@pytest.fixture
def catalogue(tmp_path):
    (tmp_path / "knobs.json").write_text(CATALOGUE_JSON)
    return tmp_path / "knobs.json"


def routes(catalogue, *arguments):
    return CliRunner().invoke(make_app(["routes"]), ["routes", f"--catalogue={catalogue}", *arguments])


def test_routes_are_listed_with_no_tensorrt(catalogue, tmp_path):
    for name in ("tensorrt", "tensorrt_rtx"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('TensorRT was imported')")
    output = optroute("routes", "--search", "fast", "--catalogue", catalogue, f"--expression={EXAMPLE}", cwd=tmp_path)
    assert output.splitlines() == [
        f"-fuse={a} -gen:tiles={b}" for a, b in (("on", 2), ("on", 0), ("on", 1), ("off", 2))
    ]


def test_full_is_the_product_of_what_is_listed(catalogue, tmp_path):
    (tmp_path / "file").write_text("-gen:tiles=[1|0]\n-gen:Wide=on\n-gen:candidates=[3|9]\n")
    assert routes(catalogue, "--search=full", f"--expression-file={tmp_path / 'file'}").stdout.splitlines() == [
        f"-gen:tiles={tiles} -gen:Wide=on -gen:candidates={count}" for tiles in (1, 0) for count in (3, 9)
    ]


def test_a_sweep_of_200_knobs_is_counted_without_being_expanded(catalogue):
    entries = [{"option": f"-k{n}", "allowed_values": f"-k{n}=[on|off]", "default_value": "on"} for n in range(200)]
    catalogue.write_text(json.dumps({"tuner_options": entries}))
    expression = "--expression=" + " ".join(entry["allowed_values"] for entry in entries)
    assert routes(catalogue, expression, "--count").stdout == "201\n"
    assert routes(catalogue, expression, "--count", "--search=full").stdout == f"{2**200}\n"
    assert len(routes(catalogue, expression, "--limit=3", "--search=full").stdout.splitlines()) == 3
    endless = routes(catalogue, expression, "--search=full")
    assert (endless.exit_code, str(2**200) in endless.stderr) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--expression=-gen:tile=1"], "Did you mean '-gen:tiles'"),
        (["--expression="], "is empty"),
        ([], "either --expression"),
        ([f"--expression={EXAMPLE}", "--search=mixed"], "depend on timings"),
        ([f"--expression={EXAMPLE}", "--catalogue=missing.json"], "Cannot read the catalogue"),
    ],
)
def test_bad_input_prints_no_route(catalogue, arguments, cause):
    result = routes(catalogue, *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr
