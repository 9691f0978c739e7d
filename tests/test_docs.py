"""The manual's CPU commands run, its other commands have real flags, and none of its links is broken."""

import re
import runpy
import shlex
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import typer
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import Whitespace
from typer.testing import CliRunner

from optroute.cli import running
from optroute.cli.app import make_app
from tests.support import models
from tests.support.in_process import without_workers
from tests.support.program import ROOT, record_of

PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("studies/*/README.md")),
]
QUICK = ("--backend", "onnxruntime", "--duration", "1ms", "--warm-up", "1ms")
ENCODER = """g (int64[batch, tokens] input_ids, int64[batch, tokens] attention_mask)
    => (float[batch, tokens, 64] last_hidden_state) <int64[1] last = {2}> {
    rows = Gather(table, input_ids)
    MatMul_0 = MatMul(rows, weight)
    column = Unsqueeze(attention_mask, last)
    kept = Cast<to = 1>(column)
    last_hidden_state = Mul(MatMul_0, kept)
}"""


def named(page):
    return str(page.relative_to(ROOT))


def blocks(page):
    """Each with its language, and the name under which the sentence before it says to save it."""
    pattern = r"(?:Save [\w ]+ as `(\S+)`:\n\n)?^```(\w*)\n(.*?)^```"
    return re.findall(pattern, (ROOT / page).read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def commands(code, programs=("optroute",)):
    lines = (line.removeprefix("$ ") for line in code.replace("\\\n", " ").splitlines())
    return [shlex.split(line, comments=True) for line in lines if re.match(rf"({'|'.join(programs)}) [a-z-]", line)]


def shortened(name, source="", *rest):
    if name == "tune":
        return ("--trials", "2", *(QUICK if source.endswith(".onnx") else ()))
    return {"resume": ("--trials", "3"), "compare": ("--trials", "4", "--seeds", "2")}.get(name, ())


def follow(page):
    """Do what a page says in its `sh` and `python` blocks, with fewer trials. Gives the commands that ran."""
    ran = []
    for name, language, code in blocks(page):
        if name:
            Path(name).write_text(code)
        elif language == "python":
            Path("example.py").write_text(code)
            runpy.run_path("example.py")
        for program, *words in commands(code, ("optroute", "gcc")) if language == "sh" else ():
            if program == "gcc":
                subprocess.run([program, *words], check=True)
            else:
                result = CliRunner().invoke(make_app(words[:1]), [*words, *shortened(*words)], catch_exceptions=False)
                assert result.exit_code == 0, (words, result.output)
            ran.append(words[0])
    return ran


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """With a tiny encoder of random weights in place of each model, and its samples."""
    without_workers(monkeypatch)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(running, "STARTED", time.monotonic())
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "studies", "studies")
    rng, samples = np.random.default_rng(0), tmp_path / "out" / "demo" / "minilm-samples"
    samples.mkdir(parents=True)
    for index in range(8):
        np.savez(
            samples / f"{index}.npz", input_ids=rng.integers(50, size=(1, 64)), attention_mask=np.ones((1, 64), int)
        )
    models.write_model(samples.parent / "minilm.onnx", ENCODER, table=(50, 64), weight=(64, 64))
    shutil.copy(samples.parent / "minilm.onnx", "model.onnx")
    shutil.copytree(samples, "samples")


def test_the_readme_can_be_followed(checkout, capsys):
    assert follow("README.md")[:2] == ["tune", "report"]
    assert record_of("study")["study"]["trials"] == 3
    assert Path("study/report.html").exists()
    assert "{'unroll': 8, 'tile': 16}\n" in capsys.readouterr().out


def test_the_first_study_can_be_followed(checkout, capsys):
    assert follow("docs/first-study.md") == ["tune", "show", "report", "verify", "resume", "tune"]
    assert record_of("out/first")["deploy"]["precision"]["parts"]
    assert "{'last_hidden_state': (1, 64, 64)}" in capsys.readouterr().out
    assert len(record_of("out/from-file")["winner"]["timing"]["shapes"]) == 2


@pytest.mark.parametrize(
    ("page", "steps", "left"),
    [
        ("models", ["tune"], "model.onnx"),
        ("accuracy", ["tune"], "out/rule/best/model.onnx"),
        ("precision", ["knobs", "tune"], "out/mixed/best/model.onnx"),
        ("serving", ["tune", "export"], "repository/model/config.pbtxt"),
        ("budgets", ["tune", "resume", "finish"], "runs/a/best/model.onnx"),
        ("results", ["tune", "show", "report"], "progress.png"),
    ],
)
def test_a_page_can_be_followed(checkout, page, steps, left):
    assert follow(f"docs/{page}.md") == steps
    assert Path(left).exists()


DECODER = """g (int64[batch_size, sequence_length] input_ids, int64[batch_size, sequence_length] position_ids,
    int64[batch_size, "past_sequence_length + sequence_length"] attention_mask,
    float[batch_size, 12, past_sequence_length, 64] "past_key_values.0.key")
    => (float[batch_size, sequence_length, 4] logits, float[batch_size, 12, total, 64] "present.0.key") {
    logits = Gather(words, input_ids)
    rows = Gather(keys, position_ids)
    new = Transpose<perm = [0, 2, 1, 3]>(rows)
    "present.0.key" = Concat<axis = 2>("past_key_values.0.key", new)
}"""


def test_a_decoder_is_tuned_for_prefill_and_decode_steps_by_the_manuals_loader(checkout):
    shutil.copytree(ROOT / "docs" / "examples", "docs/examples")
    Path("gpt2").mkdir()
    models.write_model(Path("gpt2/model.onnx"), DECODER, words=(4, 4), keys=(640, 12, 64))
    tokenizer = Tokenizer(WordLevel({word: number for number, word in enumerate("abcd")}))
    tokenizer.pre_tokenizer = Whitespace()
    tokenizer.save("gpt2/tokenizer.json")
    Path("prompts.txt").write_text("a b c\nd c a\n")
    (words,) = (each[1:] for *_, code in blocks("docs/models.md") if "gpt2" in code for each in commands(code))
    shutil.rmtree("out")
    result = CliRunner().invoke(make_app(words[:1]), [*words, *shortened(*words)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    traffic = [served["shapes"] for served in record_of("out")["workload"]["traffic"]]
    steps = {(shapes["input_ids"][1], shapes["past_key_values.0.key"][2]) for shapes in traffic}
    assert steps == {(3, 0), (1, 3), (1, 4)}


def test_the_functions_of_the_page_on_accuracy_give_what_it_says(tmp_path):
    functions = {}
    for _, language, code in blocks("docs/accuracy.md"):
        if language == "py":
            (file := tmp_path / "example.py").write_text(code)
            functions |= runpy.run_path(file)
    outputs, reference = {"logits": np.eye(2)[[1, 1, 0]]}, {"logits": np.eye(2)[[1, 0, 1]]}
    assert functions["f1"](outputs, np.array([1, 0, 0])) == pytest.approx(2 / 3)
    assert functions["same_words"](outputs, reference, {"attention_mask": np.array([1, 1, 0])}) == 0.5


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_the_page_on_compilers_can_be_followed(checkout):
    assert follow("docs/commands.md") == ["tune", "-O2", "knobs", "tune"]
    assert Path("out/archive.o").exists()
    assert record_of("out/sum")["study"]["failures"] == {}


def test_the_page_on_samplers_can_be_followed(checkout):
    assert "compare" in follow("docs/samplers.md")
    assert Path("comparison/comparison.html").exists()


@pytest.mark.parametrize("page", PAGES, ids=named)
def test_every_flag_exists(page):
    known = typer.main.get_command(make_app([])).commands
    for _, name, *words in (command for _, _, code in blocks(page) for command in commands(code)):
        flags = {flag for option in known[name].params for flag in (*option.opts, *option.secondary_opts)}
        given = {word.partition("=")[0] for word in words if word.startswith("--")}
        assert name == "trtexec" or given <= flags, (name, words)


def test_the_page_of_options_is_up_to_date():
    script = runpy.run_path(str(ROOT / "scripts" / "options_page.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "Run: python scripts/options_page.py"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=named)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text(encoding="utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_links_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []
