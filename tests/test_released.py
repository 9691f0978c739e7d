"""What each release offered still exists. The lists were recorded from those commits, and are never made again."""

import inspect
import json
from operator import attrgetter
from pkgutil import iter_modules

import pytest
from typer.main import get_command

import optroute
from optroute.cli.app import make_app
from optroute.settings import Settings
from optroute.settings.study_file import read_study_file
from optroute.trtexec.flags import FLAGS
from tests.support.program import ROOT

RELEASES = sorted((ROOT / "tests" / "fixtures").glob("released-*.json"))


@pytest.fixture(params=RELEASES, ids=lambda file: file.stem)
def released(request):
    return json.loads(request.param.read_text(encoding="utf-8"))


def flags_of(command):
    """`=` follows a flag that takes a value, and `...` one that may be repeated."""
    return {
        flag + ("" if parameter.is_flag else "=") + "..." * parameter.multiple
        for parameter in command.params
        for flag in (*parameter.opts, *parameter.secondary_opts)
        if flag.startswith("-")
    }


def test_every_command_keeps_its_flags(released):
    commands = get_command(make_app([])).commands
    for name, flags in released["commands"].items():
        assert set(flags.split()) <= flags_of(commands[name]), name
    assert set(released["trtexec"].split()) <= set(" ".join(FLAGS.values()).split())


def test_every_keyword_and_sampler_is_known(released):
    assert set(released["keywords"].split()) <= set(Settings.model_fields)
    for name in released["samplers"].split():
        assert optroute.make_sampler(name, seed=7).seed == 7


def is_known(table, key, file):
    """A key is known if nothing but its value can be wrong."""
    model = "" if table in ("model", "command") else "[model]\npath = 'm.onnx'\n"
    file.write_text(f"{model}[{table}]\n{key} = 1\n")
    try:
        read_study_file(file)
    except optroute.InputError as error:
        return "unknown" not in str(error) and "not a known key" not in str(error)
    return True


def test_every_key_of_a_study_file_is_known(released, tmp_path):
    for table, keys in released["study file"].items():
        assert [key for key in keys.split() if not is_known(table, key, tmp_path / "s.toml")] == []
        assert not is_known(table, "no_such_key", tmp_path / "s.toml")


def parameters_of(function):
    """As the list has them, with `*` before the first that must be named."""
    signature = inspect.signature(function)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    return str(inspect.Signature(bare))[1:-1].split(", ")


def test_every_name_takes_the_calls_that_it_took(released):
    for path, signature in released["python"].items():
        package, _, name = path.rpartition(".")
        assert name in {"": optroute.__all__, "report": optroute.report.__all__}.get(package, [name])
        found = attrgetter(path)(optroute)
        if signature:
            then, now = signature[1:-1].split(", "), parameters_of(found)
            in_order = next((at for at, text in enumerate(then) if text.startswith("*")), len(then))
            assert now[:in_order] == then[:in_order], path
            assert set(then) <= set(now), path
            assert all("=" in text or text.startswith("*") for text in set(now) - set(then)), path


def test_no_module_hides_a_public_name():
    """Importing `optroute.NAME` would put the module in the place of the function."""
    modules = {module.name for module in iter_modules(optroute.__path__)}
    assert modules & set(optroute.__all__) == {"report"}
