"""trtexec's flags from TensorRT 7 on: which are honoured, translated, ignored and refused."""

from __future__ import annotations

from optroute.precisions import HALVES, QUANTISED


def _by_flag(texts: dict[str, str]) -> dict[str, str]:
    return {flag: text for flags, text in texts.items() for flag in flags.split()}


FLAGS = {
    "Tuning": "--tuneBuildRoutes= --tuneBuildRouteFile= --tuningSearch= --tuningCacheFile= --tuningTimeOut= --continue "
    "--saveAllEngines --dryRun --setBuildRoute= --helpBuildRoute --tuningResultFile= --no-route-variable",
    "Accuracy": "--loadInputs= --loadRefOutputs= --refPair= --accuracyThreshold= --accuracyAlgorithm= --atol= --rtol= "
    "--check-against=",
    "Model": "--onnx= --saveEngine= --shapes= --minShapes= --optShapes= --maxShapes= --device= --plugins= "
    "--staticPlugins= --dynamicPlugins= --inputIOFormats= --outputIOFormats=",
    "Builder": "--fp16 --bf16 --int8 --fp8 --best --stronglyTyped --noTF32 --builderOptimizationLevel= --memPoolSize= "
    "--workspace= --avgTiming= --maxAuxStreams= --maxTactics= --sparsity= --tilingOptimizationLevel= "
    "--l2LimitForTiling= --tacticSources= --preview= --noBuilderCache --heuristic",
    "Timing": "--warmUp= --duration= --iterations= --useCudaGraph --noCudaGraph --noDataTransfers "
    "--includeDataTransfers --useSpinWait",
}
"""The honoured ones. Those that end in an equals sign take a value."""
PLUGIN_FLAGS = ("--plugins", "--staticPlugins", "--dynamicPlugins")
PRECISION_FLAGS = tuple(f"--{name}" for name in (*HALVES, *QUANTISED))

TRANSLATED = {
    "--workspace": ("--memPoolSize=workspace:{}", ""),
    "--best": (
        "--fp16",
        " INT8 is used only where the model has Q/DQ nodes. To search BF16 and INT8 too, run "
        "`optroute tune --mixed-precision fp16,bf16,int8`.",
    ),
}
"""What each is read as, and what else the note says."""

IGNORED = _by_flag(
    {
        "--verbose -v --avgRuns --percentile --dumpOutput --dumpProfile --dumpLayerInfo --dumpRefit "
        "--dumpOptimizationProfile --separateProfileRun --monitorMemory --timeDeserialize --timeRefit": (
            "optroute prints its own results, and `optroute report` has the details"
        ),
        "--exportTimes --exportOutput --exportProfile --exportLayerInfo --dumpRawBindingsToFile": (
            "no such file is written. To get it, run trtexec with --loadEngine on the saved engine"
        ),
        "--profilingVerbosity --nvtxMode": "the engine keeps its layers' names, and no other details for profilers",
        "--explicitBatch --explicitPrecision --minTiming --allowGPUFallback": "the engine is the same either way",
        "--fp32 --tf32": "TensorRT may use FP32 and TF32 without a flag",
        "--skipInference --buildOnly": "every engine is run, to check its outputs and to time it",
        "--timingCacheFile --noCompilationCache --errorOnTimingCacheMiss": (
            "the study keeps timing caches of its own, and neither reads nor writes yours"
        ),
        "--streams --infStreams --threads --sleepTime --idleTime --exposeDMA --useManagedMemory --noSpinWait "
        "--persistentCacheRatio --allocationStrategy": (
            "optroute times one run after another on one stream, with its own buffers"
        ),
        "--tempdir --tempfileControls --asyncFileReader": "optroute loads engines in its own way",
    }
)
"""The flags that leave what the engine computes as it is, each with the reason to give."""

_REBUILD = (
    "Tune without it, and then build with trtexec, giving it this flag and the winner's route from `optroute show`. "
    "Time that engine again, since the gain may differ."
)
REFUSED = _by_flag(
    {
        "--calib --calibProfile --minShapesCalib --optShapesCalib --maxShapesCalib": (
            "optroute calibrates INT8 on samples, and reads no calibration cache. "
            "Run `optroute tune MODEL --mixed-precision fp16,int8 --inputs SAMPLES`, or give a model with Q/DQ nodes."
        ),
        "--layerPrecisions --layerOutputTypes --precisionConstraints --strictTypes": (
            "To hold layers in FP32, run `optroute tune MODEL --mixed-precision fp16 --pin-nodes 'PATTERN=fp32'`."
        ),
        "--max-drop --labels --score": (
            "A goal for a score needs a set of samples. Run `optroute tune MODEL --inputs SAMPLES --max-drop 0.5%`."
        ),
        "--int4": "Write --stronglyTyped instead, which builds a model's INT4 weights as they are.",
        "--batch --maxBatch": "An ONNX model's batch is part of its shapes. Write it like --shapes=input:8x3x224x224.",
        "--profile --useProfile": (
            "Give one range with --minShapes, --optShapes and --maxShapes. For several profiles, run "
            "`optroute tune MODEL --profiles N` with --shapes once for each shape that you serve."
        ),
        "--loadEngine --getPlanVersionOnly --refitFromOnnx": (
            "A built engine cannot be tuned. Give the model that it was built from with --onnx=FILE."
        ),
        "--deploy --model --uff --uffInput --uffNHWC --output": (
            "optroute reads only ONNX. Convert the model, and give it with --onnx=FILE."
        ),
        "--useDLACore --layerDeviceTypes --buildDLAStandalone --uint8AsymmetricQuantizationDLA": (
            "optroute tunes for the GPU alone. Leave it out to get a GPU engine, or build the DLA engine with trtexec."
        ),
        "--refit --stripWeights --stripAllWeights --weightless --versionCompatible --vc --excludeLeanRuntime "
        "--useRuntime --leanDLLPath --hardwareCompatibilityLevel --runtimePlatform --allowWeightStreaming "
        "--weightStreamingBudget --directIO --safe --restricted --consistency --setPluginsToSerialize "
        "--ignoreParsedPluginLibs --nativeInstanceNorm --ni --pluginInstanceNorm --pi --distributiveIndependence "
        "--decomposableAttentions --markDebug --markUnfusedTensorsAsDebugTensors --saveDebugTensors "
        "--saveAllDebugTensors": f"optroute cannot build such an engine. {_REBUILD}",
    }
)
"""The flags that would change the engine, each with what to do instead."""

DEFAULTS = frozenset(
    {"--batch=1", "--maxBatch=1", "--profile=0", "--useProfile=0", "--useDLACore=-1", "--useRuntime=full"}
    | {"--precisionConstraints=none", "--hardwareCompatibilityLevel=none", "--runtimePlatform=SameAsBuild"}
)
"""Refused flags with the value that asks for nothing."""
