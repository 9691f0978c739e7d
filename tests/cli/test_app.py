import json

import pytest
from typer.testing import CliRunner

import optroute as package
from optroute.cli.app import make_app
from tests.support.program import optroute, record_of, start
from tests.support.toy import shell_study


def test_help_gives_no_switch_a_value_and_no_flag_an_empty_default():
    app = make_app([])
    for command in ([], *([known.name] for known in app.registered_commands)):
        shown = CliRunner().invoke(app, [*command, "--help"], env={"COLUMNS": "200"}).output
        assert "--help" in shown
        assert not [mark for mark in ("<bool>", "{DIR}", "Default: .") if mark in shown], shown


def test_a_path_that_the_system_refuses_is_bad_input(tmp_path):
    output = optroute("tune", shell_study(tmp_path), "--trials=1", "--study", tmp_path / ("s" * 300), status=2)
    assert "File name too long" in output


@pytest.mark.parametrize("command", ["show", "resume"])
def test_a_record_that_lost_a_section_is_named_and_can_be_written_again(tmp_path, command):
    study = package.tune(shell_study(tmp_path), tmp_path / "s", trials=1).folder
    (study / "best" / "record.json").write_text(json.dumps({"format": 1, "verdict": "faster"}))
    assert "optroute finish" in optroute(command, study, status=2)
    assert package.finish(study).verdict == "no-gain"


def test_the_figures_of_a_command_study_have_their_units(tmp_path):
    run = """echo '{"latency": '$cost', "energy": 0.25, "memory": 3145728, "score": 7}'; exit"""
    output = optroute("tune", shell_study(tmp_path, run=run), "--trials=1", "--study", tmp_path / "s")
    assert "Trial 0: 9 ms in" in output
    assert "the only route that was measured" in output
    assert "Delivered: size 2 B, latency 9 ms, energy 0.25 J, memory 3 MiB, score 7\n" in output


def test_a_dry_run_refuses_a_program_that_is_not_installed(tmp_path):
    file = shell_study(tmp_path)
    file.write_text(file.read_text().replace('["sh", "run.sh"', '["no-such-shell", "run.sh"'))
    assert "run command cannot run 'no-such-shell'" in optroute("tune", file, "--trials=1", "--dry-run", status=2)


def test_a_route_is_rebuilt_though_the_study_file_names_another_to_try_first(tmp_path):
    file = shell_study(tmp_path, costs=[9, 8, 1])
    file.write_text(file.read_text().replace("seed = 0", "first = [{cost = 8}]"))
    optroute(*package.tune(file, tmp_path / "s", trials=3).record["rebuild"][1:], cwd=tmp_path)
    assert record_of(tmp_path / "rebuilt")["route"] == {"cost": 1}


def test_an_empty_name_is_not_taken_for_the_current_folder(tmp_path):
    assert "is empty" in optroute("tune", shell_study(tmp_path), "--trials=1", "--study=", status=2, cwd=tmp_path)


def test_a_study_outlives_its_reader_and_any_encoding(tmp_path):
    driver = start("tune", shell_study(tmp_path), "--trials=2", "--study", tmp_path / "s")
    driver.stdout.close()
    assert driver.wait(500) == 0
    assert "Verdict: faster" in optroute("show", tmp_path / "s", env={"PYTHONIOENCODING": "ascii"})


def test_a_gain_that_is_not_in_speed_is_named(tmp_path):
    file = shell_study(tmp_path, costs=[1000, 1])
    output = optroute("tune", file, "--objective=size", "--trials=2", "--study", tmp_path / "s")
    assert "Verdict: faster. Here that means a gain in size: 2.500×" in output
