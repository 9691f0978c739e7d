"""The ready-made spaces and the options files, against the compilers themselves."""

import shutil
import subprocess
from pathlib import Path

import pytest

from optroute import InputError
from optroute.backends.command.options_file import write_options

STUDIES = Path(__file__).parents[3] / "studies"
GCC = '["gcc", "-O2", "-fno-strict-aliasing", "{flags}", "-c", "-o", "{artifact}", "f.c"]'
NVCC = '["nvcc", "-ptx", "{flags}", "-o", "{artifact}", "k.cu"]'
needs_gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")


@needs_gcc
def test_the_gcc_space_starts_from_the_build_command(commands):
    space = commands.read('space = "gcc"', GCC).space
    assert len(space) > 200
    assert commands.flags() == []
    assert (space["gcc.gcse"].default, space["gcc.unroll-loops"].default) == (True, False)
    changes = {"gcc.gcse": False, "gcc.ira-region": "all", "gcc.unroll-loops": True}
    assert commands.flags(**changes) == ["-fno-gcse", "-fira-region=all", "-funroll-loops"]
    assert commands.flags("run", **changes) == []
    space = commands.read('space = "gcc"', GCC.replace('"-O2"', '"-O1", "--param", "max-unroll-times=4"')).space
    assert space["gcc.gcse"].default is False
    assert space["gcc.param.max-unroll-times"].values == (1, 2, 4, 8, 16)


@needs_gcc
def test_the_gcc_space_leaves_numerics_and_meaning_alone_unless_asked(commands):
    numerics = {"gcc.associative-math", "gcc.finite-math-only", "gcc.fp-contract", "gcc.unsafe-math-optimizations"}
    meaning = {"gcc.pack-struct", "gcc.short-enums", "gcc.wrapv", "gcc.stack-protector", "gcc.strict-aliasing"}
    assert not (numerics | meaning) & set(commands.read('space = "gcc"', GCC).space.default)
    space = commands.read('space = "gcc"\nnumerics = true', GCC).space
    assert all(space[name].numerics for name in numerics)
    assert not meaning & set(space.default)


@needs_gcc
@pytest.mark.parametrize("end", [0, -1])
def test_gcc_accepts_every_knob_of_its_space(commands, end):
    (commands.folder / "f.c").write_text("int f(void) { return 1; }")
    space = commands.read('space = "gcc"\nnumerics = true', GCC).space
    flags = commands.flags(**{knob.name: [v for v in knob.values if v != knob.default][end] for knob in space})
    assert len(flags) == len(space)
    subprocess.run(["gcc", "-O2", *flags, "-fsyntax-only", "f.c"], cwd=commands.folder, check=True)


@needs_gcc
def test_a_knob_of_the_study_file_replaces_a_ready_made_one(commands):
    commands.read('space = "gcc"\n[knobs."gcc.gcse"]\nvalues = ["a"]\nflag = "-D{value}"', GCC)
    assert commands.flags() == ["-Da"]


@pytest.mark.parametrize("space", ["gcc", "nvcc"])
@pytest.mark.parametrize("compiler", ["true", "false", "no-such-compiler"])
def test_a_space_needs_its_compiler(commands, space, compiler):
    with pytest.raises(InputError, match="Set `compiler`"):
        commands.read(f'space = "{space}"', f'["{compiler}", "{{flags}}"]')


@needs_nvcc
def test_nvcc_and_ptxas_accept_every_value_of_their_space(commands):
    (commands.folder / "k.cu").write_text('extern "C" __global__ void k(float* x) { x[0] = x[1] / x[2]; }')
    space = commands.read('space = "nvcc"\nnumerics = true', NVCC).space
    assert commands.flags() == []
    commands.build()
    ptx = commands.artifact.rename(commands.folder / "k.ptx")
    for position in range(max(len(knob.values) for knob in space)):
        flags = commands.flags(**{knob.name: knob.values[position % len(knob.values)] for knob in space})
        subprocess.run(["nvcc", "-cubin", *flags, ptx], cwd=commands.folder, check=True)


@needs_nvcc
def test_the_nvcc_space_leaves_out_numerics_and_what_the_command_sets(commands):
    build = NVCC.replace('"-ptx"', '"-O3", "-maxrregcount=64", "-Xptxas", "-v,-dlcm=cg"')
    names = set(commands.read('space = "nvcc"', build).space.default)
    assert {"ptxas.opt-level", "ptxas.def-store-cache", "nvcc.extra-device-vectorization"} <= names
    assert not {"nvcc.use_fast_math", "nvcc.fmad", "nvcc.maxrregcount", "ptxas.def-load-cache"} & names


@pytest.mark.parametrize(
    ("compiler", "reading", "language"),
    [
        pytest.param("gcc", lambda name: [f"@{name}"], "c", marks=needs_gcc),
        pytest.param("nvcc", lambda name: ["--options-file", name], "c++", marks=needs_nvcc),
    ],
)
def test_the_options_file_means_what_the_arguments_did(tmp_path, compiler, reading, language):
    values = ["a b", '"x y"', r'"p\\q"', "'c'", r"(1\,2)", "#", "é", ""]
    flags = [f"-DM{number}={value}" for number, value in enumerate(values)]
    (tmp_path / "source").write_text(" ".join(f"[M{number}]" for number in range(len(values))))

    def preprocessed(*arguments):
        command = [compiler, "-E", "-x", language, *arguments, "source"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout.splitlines()[-1]

    assert preprocessed(*reading(write_options(flags, compiler, tmp_path))) == preprocessed(*flags)
    assert b'[a b] ["x y"]' in preprocessed(*flags)


@needs_gcc
def test_the_default_of_the_gcc_study_passes_its_check(commands):
    assert commands.open(STUDIES / "gcc-size" / "study.toml").measure()["code"] > 1000


@needs_nvcc
def test_the_default_of_the_gemm_study_builds(commands):
    commands.open(STUDIES / "gemm" / "study.toml").build()
    assert b"gemm_launch" in commands.artifact.read_bytes()
    assert {knob.group for knob in commands.space} == {"compiler", "kernel"}
