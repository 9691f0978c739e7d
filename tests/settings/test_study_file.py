import codecs
from pathlib import Path

import pytest

from optroute.errors import InputError
from optroute.settings import Settings
from optroute.settings.study_file import read_study_file

ROOT = Path(__file__).parents[2]
TEXT = """[study]
budget = "1.5h"

[model]
path = "models/m.onnx"
shapes = ["8X128@3", { ids = [1, 32] }]
min_shapes = [1, 8]
inputs = ["samples", "ids:raw/ids.bin"]
variant = 'models\\half.onnx'
"""


def read(folder, content):
    (folder / "study.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_study_file(folder / "study.toml")


@pytest.mark.parametrize(
    "content", [TEXT, codecs.BOM_UTF8 + TEXT.replace("\n", "\r\n").encode(), TEXT.encode("utf-16")]
)
def test_a_study_file_is_read_however_it_was_saved_and_its_paths_start_beside_it(tmp_path, content):
    folder = tmp_path / "runs, 12:30"
    folder.mkdir()
    settings = read(folder, content)
    assert (settings.budget, settings.shapes, settings.min_shapes) == (5400, ["8X128@3", "'ids':1x32"], "1x8")
    assert (settings.model, settings.variant) == (folder / "models/m.onnx", [folder / "models/half.onnx"])
    assert settings.inputs == [str(folder / "samples"), f"'ids':{folder}/raw/ids.bin"]


def test_settings_survive_being_stored(tmp_path):
    settings = read(tmp_path, TEXT)
    assert Settings.read(settings.given()) == settings


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("budget", "budgte", "Did you mean 'budget'"),
        ("[model]", "[modle]", "Did you mean 'model'"),
        ("[study]\n", "", r"'budget'. It belongs in \[study\]"),
        ("min_shapes = [1, 8]", "trials = 3", r"It belongs in \[study\]"),
        ("min_shapes = [1, 8]", "profiles = 0", r"model\.profiles is 0"),
        ('path = "models/m.onnx"', "", "names no model"),
        ('"models/m.onnx"', '""', "path is empty"),
        ('"1.5h"', '"soon"', r"study\.budget: 'soon' is not a duration"),
        ('"1.5h"', "1.5h", "line 2.*\n.*budget = 1.5h\nPut text in quotes"),
        ('"1.5h"', "\u201c1.5h\u201d", "straight quotes"),
        ("models/m", "models\\m", "forward slashes"),
        pytest.param('"1.5h"', "9" * 5000, "not valid TOML|not a duration", id="endless number"),
        pytest.param("budget", "a." * 5000 + "b", "nested", id="endless key"),
        pytest.param("[study]", "#" * 2**21, "over the limit of 2 MiB", id="huge"),
    ],
)
def test_a_mistake_is_named_with_its_cure(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, TEXT.replace(old, new))


@pytest.mark.parametrize("path", sorted((ROOT / "studies").glob("*.toml")), ids=lambda path: path.name)
def test_the_shipped_study_files_are_valid(path):
    settings = read_study_file(path)
    assert settings.model or settings.command


def test_paths_lose_their_dots_and_a_named_file_keeps_its_name(tmp_path):
    (tmp_path / "studies").mkdir()
    (tmp_path / "studies" / "x.bin").touch()
    file = tmp_path / "studies" / "a.toml"
    file.write_text('[model]\npath = "../models/m.onnx"\ninputs = "x:../../x.bin"')
    settings = read_study_file(file)
    assert settings.model == tmp_path / "models" / "m.onnx"
    assert settings.inputs == [f"'x':{tmp_path.parent / 'x.bin'}"]


@pytest.mark.parametrize(
    ("line", "message"),
    [("defualt = 1", "Did you mean 'default'"), ("values = [1, [2]]", r"holds \[2\]. It should be text, a number")],
)
def test_a_mistake_in_a_knob_gets_its_cure(tmp_path, line, message):
    (tmp_path / "a.toml").write_text(f'[command]\nbuild = ["cc"]\nrun = ["a"]\n[knobs.u]\n{line}')
    with pytest.raises(InputError, match=message):
        read_study_file(tmp_path / "a.toml")


@pytest.mark.parametrize(
    ("table", "other", "key"),
    [
        ("study", "limits", "limit"),
        ("study", "from_", "from"),
        ("model", "model", "path"),
        ("model", "variants", "variant"),
        ("accuracy", "function", "accuracy_function"),
        ("accuracy", "outputs", "tolerance"),
    ],
)
def test_the_error_for_another_spelling_names_the_key(tmp_path, table, other, key):
    (tmp_path / "study.toml").write_text(f'[{table}]\n{other} = "x"\n')
    with pytest.raises(InputError, match=f"unknown key '{other}' .* Did you mean '{key}'"):
        read_study_file(tmp_path / "study.toml")
