import re
import shlex
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from optroute.errors import InputError
from optroute.settings import Settings
from optroute.trtexec.command_line import CommandLine
from optroute.trtexec.flags import DEFAULTS, FLAGS, IGNORED, REFUSED
from optroute.trtexec.outputs import header_of
from optroute.trtexec.translation import in_trtexec_words, translate
from tests.support.program import ROOT

SWEEP = "--onnx=m.onnx --tuneBuildRoutes='-a=[0|1]'"
PAIR = "--loadInputs=x:x --loadRefOutputs=y:y"
CHECKED = f"{SWEEP} --saveEngine=e --accuracyThreshold=1"
EVERY_FLAG = " ".join(FLAGS.values()).split()


def translated(text):
    return translate(CommandLine.parse(shlex.split(text)))


def test_the_defaults_are_those_of_trtexec():
    settings = Settings.read(translated(f"/usr/bin/trtexec {SWEEP} --tuningTimeOut=-1"))
    assert (settings.sampler, settings.deadline, settings.pin) == ("fast", None, {"avg_timing_iterations": 8})
    timing = settings.timing_options()
    assert (timing.warm_up, timing.duration, timing.min_runs, timing.cuda_graph, timing.copies) == (
        0.2,
        3,
        10,
        True,
        False,
    )


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--tuningSearch=mixed-fast --tuningTimeOut=600", {"sampler": "mixed-fast", "deadline": 600}),
        ("--fp16 --int8 --device=1", {"precision": "fp16+int8", "devices": ["1"]}),
        ("--plugins=a --staticPlugins=b --dynamicPlugins=c --plugins=d", {"plugins": list("abcd")}),
        ("--no-route-variable", {"route_variable": False}),
        ("--optShapes=x:4", {"shapes": "x:4", "opt_shapes": None}),
        (
            "--minShapes=x:1 --optShapes=x:4 --maxShapes=x:8 --shapes=x:2",
            {"min_shapes": "x:1", "opt_shapes": "x:4", "max_shapes": "x:8", "shapes": "x:2"},
        ),
        ("--minShapes=x:1 --maxShapes=x:8", {"min_shapes": "x:1", "shapes": "x:8", "max_shapes": "x:8"}),
        ("--minShapes=x:1 --optShapes=x:4", {"min_shapes": "x:1", "shapes": "x:4", "max_shapes": "x:4"}),
        ("--optShapes=x:4 --maxShapes=x:8", {"min_shapes": "x:4", "shapes": "x:4", "max_shapes": "x:8"}),
        ("--maxShapes=x:8", {"min_shapes": "x:8", "shapes": "x:8", "max_shapes": "x:8"}),
        ("--best --fp16 --fp16 ''", {"precision": "fp16"}),
        ("--fp16 --stronglyTyped", {"precision": None, "strongly_typed": True}),
        ("--int4 --stronglyTyped", {"precision": None, "strongly_typed": True}),
        ("--fp32 --tf32", {"precision": None, "pin": {"avg_timing_iterations": 8}}),
        ("--warmUp=500 --duration=1 --iterations=7", {"warm_up": 0.5, "duration": 1, "min_runs": 7}),
        ("--noCudaGraph --includeDataTransfers", {"cuda_graph": False, "copies": True}),
        ("--accuracyThreshold=0.5 --atol=0.25 --rtol=0", {"metric": "l0", "threshold": 0.5, "atol": 0.25, "rtol": 0}),
        (
            f"--dryRun --accuracyThreshold=1 --refPair=1 --loadRefOutputs=y:b --loadInputs=x:a --refPair=0 {PAIR}",
            {"inputs": ["x:x", "x:a"], "references": ["y:y", "y:b"]},
        ),
    ],
)
def test_flags_become_settings(flags, expected):
    given = translated(f"{SWEEP} {flags}")
    Settings.read(given)
    assert {name: given.get(name) for name in expected} == expected


def test_builder_flags_become_pins():
    flags = "--builderOptimizationLevel=5 --memPoolSize=workspace:0.5,tacticSharedMem:48K --noTF32 --avgTiming=2"
    assert translated(f"{SWEEP} {flags} --maxAuxStreams=3 --tilingOptimizationLevel=2 --sparsity=enable")["pin"] == {
        "builder_optimization_level": 5,
        "workspace": str(2**19),
        "tactic_shared_memory": str(48 * 1024),
        "tf32": False,
        "avg_timing_iterations": 2,
        "max_aux_streams": 3,
        "tiling_optimization_level": "MODERATE",
        "sparse_weights": True,
    }


@pytest.mark.parametrize(
    ("flags", "pins"),
    [
        ("--workspace=2048", {"workspace": str(2**31)}),
        ("--workspace=1 --workspace=2048", {"workspace": str(2**31)}),
        ("--memPoolSize=workspace:1M, --workspace=2048", {"workspace": str(2**20)}),
        ("--tacticSources=-cublasLt,+CUDNN", {"tactics:cublas_lt": False, "tactics:cudnn": True}),
        ("--preview=-fasterDynamicShapes0805,+profileSharing0806", {"faster_dynamic_shapes": False}),
        ("--noBuilderCache --heuristic", {"time_every_layer": True, "tactic_heuristic": True}),
    ],
)
def test_old_builder_flags_become_pins(flags, pins):
    assert translated(f"{SWEEP} {flags}")["pin"] == {"avg_timing_iterations": 8, **pins}


@pytest.mark.parametrize("argument", ["--verbose", "--avgRuns=100", "--exportTimes=t.json", *sorted(DEFAULTS)])
def test_a_flag_that_leaves_the_engine_alone_gets_a_note_and_changes_nothing(argument):
    line = CommandLine.parse(["--onnx=m", argument])
    assert translate(line) == translated("--onnx=m")
    assert [note.split(":")[0] for note in line.notes] == [f"{argument.partition('=')[0]} is ignored"]


def test_the_reference_lists_every_flag_and_each_has_one_fate():
    flags = [*(flag.rstrip("=") for flag in EVERY_FLAG), *IGNORED, *REFUSED]
    listed = set(re.findall(r"`(-[\w-]+)", (ROOT / "docs" / "options.md").read_text(encoding="utf-8")))
    assert (len(flags), set(flags) - listed) == (len(set(flags)), set())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "Give --onnx"),
        (f"{SWEEP} --useDLACore=0", "--useDLACore is not supported"),
        (f"{SWEEP} --int8 --calib=c", "--mixed-precision fp16,int8"),
        (f"{SWEEP} --batch=8", "--shapes=input:8x"),
        (f"{SWEEP} --loadEngine=e", "--onnx=FILE"),
        (f"{SWEEP} --refit --vc", "--refit and --vc are not supported"),
        (f"{SWEEP} --precisionConstraints=obey --layerPrecisions=*:fp32", "--pin-nodes"),
        (f"{SWEEP} --sparsity=force", "write --sparsity=enable"),
        (f"{SWEEP} --tacticSources=cudnn", "Write +cudnn"),
        (f"{SWEEP} --preview=+aliasedPluginIO1003", "'aliasedPluginIO1003'"),
        (f"{SWEEP} --avgruns=3", "Did you mean '--avgRuns'"),
        (f"{SWEEP} --zzz", "does not know the flag --zzz"),
        (f"{SWEEP} \N{EN DASH}fp16", "two hyphens"),
        pytest.param(f"{SWEEP} {'--fp16 ' * 10_000}", "over the limit", id="too many"),
        (f"{SWEEP} --saveengine=e", "Did you mean '--saveEngine'"),
        (f"{SWEEP} -b=1", "Put quotes"),
        (f"{SWEEP} --saveEngine e", "--saveEngine needs a value"),
        (f"{SWEEP} -fp16", "Write --fp16"),
        (f"{SWEEP} --dumpKernelText", "only changes what trtexec prints"),
        (f"{SWEEP} --fp16=0", "--fp16 takes no value"),
        (f"{SWEEP} --onnx=b", "--onnx is given twice"),
        (f"{SWEEP} --tuneBuildRouteFile=f", "exclude each other"),
        (f"{SWEEP} --setBuildRoute=-b=1", "--setBuildRoute is for a single build"),
        ("--onnx=m '--setBuildRoute=-b=[0|1]'", "is a list"),
        ("--onnx=m --tuningTimeOut=5", "--tuningTimeOut is for a search"),
        (f"{SWEEP} --tuningSearch=Fast", "Did you mean 'fast'"),
        (f"{SWEEP} --tuningTimeOut=1.5", "whole number"),
        (f"{SWEEP} --saveAllEngines", "needs --saveEngine"),
        (f"{SWEEP} --dryRun --tuningSearch=mixed", "--dryRun cannot"),
        ("--continue", "needs --tuningCacheFile"),
        ("--continue --tuningCacheFile=c --fp16", "Leave out --fp16"),
        (f"{SWEEP} {PAIR} --saveEngine=e", "needs --accuracyThreshold"),
        (f"{SWEEP} {PAIR} --accuracyThreshold=1", "needs --saveEngine"),
        (f"{SWEEP} {PAIR} --saveEngine=e --accuracyThreshold=0", "above 0"),
        (f"{SWEEP} --accuracyThreshold=-1", "not negative"),
        (f"{SWEEP} --accuracyThreshold=nan", "not negative"),
        (f"{CHECKED} --loadRefOutputs=y:y", "needs --loadInputs"),
        (f"{CHECKED} --accuracyAlgorithm=linf", "Did you mean 'lInf'"),
        (f"{CHECKED} --accuracyAlgorithm=l2 --atol=1", "--atol is for"),
        (f"{CHECKED} --refPair=0 {PAIR}", "two or more"),
        (f"{CHECKED} --refPair=0 {PAIR} --refPair=2 {PAIR}", "no gap"),
        (f"{CHECKED} --refPair=0 --fp16 {PAIR}", "directly followed"),
        (f"{CHECKED} {PAIR} {PAIR}", "once too often"),
        (f"{SWEEP} --memPoolSize=2048", "like workspace:2048"),
        (f"{SWEEP} --memPoolSize=dlaSRAM:1", "'dlaSRAM'"),
        (f"{SWEEP} --memPoolSize=workspace:lots", "'lots'"),
        (f"{SWEEP} --builderOptimizationLevel=9", "from 0 to 5"),
    ],
)
def test_what_is_wrong_is_refused_by_name(text, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        translated(text)


def test_names_with_colons_keep_their_files():
    line = CommandLine.parse(["--onnx=m", "--loadInputs=a:0:in.bin,'b,c':/d:e.bin"])
    assert header_of(line, "", None)["files"]["inputs"] == {"a:0": str(Path("in.bin").absolute()), "b,c": "/d:e.bin"}


def test_errors_of_the_study_name_the_flags_of_trtexec():
    assert in_trtexec_words("Give --inputs, or --inputs-x.") == "Give --loadInputs, or --inputs-x."
    assert in_trtexec_words("Run `optroute tune --inputs a`.") == "Run `optroute tune --inputs a`."


@given(st.lists(st.tuples(st.sampled_from(EVERY_FLAG), st.sampled_from(["", "0", "1", "-1", "1e99", "x:1", "'"]))))
def test_any_flags_are_translated_or_refused(flags):
    with suppress(InputError):
        line = CommandLine.parse(["--onnx=m", *(flag + value * flag.endswith("=") for flag, value in flags[:3])])
        assert Settings.read(translate(line)).backend == "tensorrt"
