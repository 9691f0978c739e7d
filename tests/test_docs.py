"""The README's commands run, and no link in the manual is broken."""

import re
import runpy
import shlex

import pytest

from tests.support.program import QUICK, ROOT, optroute, record_of

README = (ROOT / "README.md").read_text(encoding="utf-8")
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("studies/*/README.md"))]
SHORTER = {"tune": ("--trials", 1, *QUICK), "resume": ("--trials", 2)}


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", README, re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_commands_of_the_readme_run_in_order(model, tmp_path, without_gpu):
    lines = [shlex.split(line, comments=True) for block in blocks("sh") for line in block.splitlines()]
    commands = [words[1:] for words in lines if words[0] == "optroute"]
    for command in commands:
        optroute(*command, *SHORTER.get(command[0], ()), cwd=tmp_path, env=without_gpu)
    assert record_of(tmp_path / "out")["study"]["trials"] == 2
    assert (tmp_path / "out" / "report.html").exists()
    assert record_of(tmp_path / "new")["artifact"]


def test_the_python_of_the_readme_finds_the_best_route(tmp_path, capsys):
    (example,) = blocks("python")
    (tmp_path / "example.py").write_text(example)
    runpy.run_path(str(tmp_path / "example.py"))
    assert capsys.readouterr().out == "{'unroll': 8, 'tile': 16}\n"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text(encoding="utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
