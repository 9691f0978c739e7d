import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from optroute.errors import InputError
from optroute.space.catalogue import Catalogue, Option
from optroute.space.expression import Expression
from tests.support.routes import CATALOGUE, CATALOGUE_JSON, EXAMPLE


def knobs(text):
    return {knob.name: (knob.values, knob.default) for knob in Expression.parse(text).knobs(CATALOGUE)}


@pytest.mark.parametrize(
    ("text", "values", "default"),
    [
        ("-fuse=[ on | off ]", ("on", "off"), "on"),
        ("-fuse=[off||on|]", ("off", "on"), "on"),
        ("-fuse=[off]", ("off", "on"), "on"),
        ("-fuse=off", ("off",), "off"),
        ("-gen:depth=3", (3,), 3),
        ("-gen:depth=0", (0,), 0),
        ("-gen:depth=[1|7]", (1, 7, 0), 0),
        ("-gen:candidates=[-1|20|300]", (-1, 20, 300), 20),
    ],
)
def test_valid_expressions(text, values, default):
    assert list(knobs(text).values()) == [(values, default)]


@pytest.mark.parametrize(
    "token",
    [
        *("-fuse", "fuse=on", "-fuse=", "-=on", "-FUSE=on", "-fus=on", "#note", "-fuse=on-gen:tiles=1"),
        *(f"-fuse={v}" for v in ("1", "[]", "[|]", "[on|on]", "[ON]", "[on,off]", "[on off]", "[on|off", "on|off")),
        *(f"-fuse={v}" for v in ("x[on]", "[on]x", "[on|...]", "[[on]]", "on]", "[on][off]")),
        *(f"-gen:depth={v}" for v in ("abc", "", "int32_t", "1.5", "-1", "[1|01]", "[1|...]", "٣", "9" * 12)),
        "-gen:Wide=off",
    ],
)
def test_an_invalid_token_is_pointed_at(token):
    with pytest.raises(InputError) as error:
        knobs(f"-gen:Wide=on {token} -gen:sum_algo=[0|1]")
    assert f"In '{token}', at character 14" in str(error.value)


@pytest.mark.parametrize(
    ("text", "cure"),
    [
        (" \n", "is empty"),
        ("-fuse = on", "no space around"),
        ("-gen:tile=1", "Did you mean '-gen:tiles'"),
        ("-gen:wide=on", "Did you mean '-gen:Wide'"),
        ("fuse=on", "Did you mean '-fuse'"),
        ("-fuse=on\n\n-gen:tiles=3", "line 3 .* Choose from 0, 1, 2"),
    ],
)
def test_errors_give_a_cure(text, cure):
    with pytest.raises(InputError, match=cure):
        knobs(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("gap", ["\r\n", "\t", "\r\n \r\n\t", "\r", "\N{NO-BREAK SPACE}"])
def test_an_untidy_file_reads_as_a_clean_one(tmp_path, encoding, gap):
    (tmp_path / "routes").write_bytes(f"{gap}-fuse=[on|{gap}off]{gap}-gen:tiles=[0|1|2]{gap}".encode(encoding))
    assert str(Expression.read(tmp_path / "routes")) == EXAMPLE


@given(st.lists(st.sampled_from([*CATALOGUE.options, *"=[]| \n012,", "=[", "on", "off", "=on ", "..."])).map("".join))
def test_any_text_is_refused_or_survives_being_written_again(text):
    try:
        found = knobs(text)
    except InputError:
        return
    assert knobs(str(Expression.parse(text))) == found


@pytest.mark.parametrize(
    ("domain", "default", "accepted", "refused"),
    [
        ("int32_t", "0", {"-5": -5}, ["x", str(2**31)]),
        ("uint64_t", "0", {str(2**40): 2**40}, ["-1"]),
        ("[0..5]", "1", {"5": 5}, ["6"]),
        ("[a|b]", "auto", {"auto": "auto", "b": "b"}, ["c"]),
        ("[a|b|...]", "a", {"zed": "zed"}, ["..."]),
        ("bool", "true", {"false": "false"}, ["on"]),
        ("float", "1", {"0.5": "0.5"}, ["half"]),
        ("<path>", "", {"x/y": "x/y"}, ["a b"]),
    ],
)
def test_domain_forms_of_other_releases(domain, default, accepted, refused):
    option = Option("-new", domain, default)
    assert {text: option.value(text) for text in accepted} == accepted
    for text in refused:
        with pytest.raises(InputError, match="-new has no value"):
            option.value(text)


def test_a_catalogue_keeps_its_form_and_passes_over_new_keys():
    assert CATALOGUE.to_json() == json.loads(CATALOGUE_JSON)
    assert Catalogue.parse(f"&&&& RUNNING {{trtexec}}\n{CATALOGUE_JSON}\n&&&& PASSED", "it") == CATALOGUE
    newer = {"tuner_options": [{"option": "-a", "allowed_values": "[1|2]", "default_value": 1, "since": "12"}], "x": 1}
    assert Catalogue.parse(json.dumps(newer), "it")["-a"] == Option("-a", "[1|2]", "1")
    newer["tuner_options"].append({"group": "odd"})
    assert list(Catalogue.parse(json.dumps(newer), "it", strict=False).options) == ["-a"]


@pytest.mark.parametrize(
    "text", ["", "[]", '{"tuner_options": 3}', '{"tuner_options": [{"option": "-a"}]}', "[" * 9999]
)
def test_a_broken_catalogue_is_refused(text):
    with pytest.raises(InputError, match="helpBuildRoute"):
        Catalogue.parse(text, "it")
