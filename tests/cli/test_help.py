"""What `-h` prints."""

import re

from typer.testing import CliRunner

from optroute.cli.app import make_app


def help_of(command, flag="-h"):
    result = CliRunner().invoke(make_app([command]), [command, flag], catch_exceptions=False)
    assert result.exit_code == 0
    return result.output


def test_tune_leads_with_three_examples_and_seven_options():
    text = help_of("tune")
    _, examples, common, *_ = re.split(r"\n\n(?=[A-Z][\w ]+:\n)", text)
    assert examples.count("optroute tune ") == 3
    assert len(re.findall(r"^  --", common, re.MULTILINE)) == 7
    assert max(map(len, text.splitlines())) <= 120
    assert text == help_of("tune", "--help")


def test_a_default_is_written_as_it_is_typed():
    assert re.search(r"--warm-up 50ms [^:]* Default: 50ms\.", " ".join(help_of("tune").split()))


def test_verify_offers_nothing_of_the_search():
    text = help_of("verify")
    assert "--inputs" in text
    assert not re.search("--budget|--sampler|--pin|--jobs", text)
