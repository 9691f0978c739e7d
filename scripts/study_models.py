"""Fetch or make the models and samples of the study files in studies/, under out/models.

python scripts/study_models.py minilm resnet18 detections flan-t5-encoder whisper-layers

Pretrained models come from the Hugging Face hub, and need the extra `demo`. For the last two this makes only the
samples, and exported_models.py makes the models. Whisper's samples need transformers too.
"""

# ruff: noqa: RUF001 (the phonetic alphabet)
from __future__ import annotations

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
from demo_model import minilm
from onnx import helper, numpy_helper, parser
from real_samples import tokenised

import optroute  # noqa: F401 (it turns the libraries' telemetry off)

FOLDER = Path(__file__).parents[1] / "out" / "models"
Samples = list[dict[str, np.ndarray]]
# In the phonetic alphabet, as Piper's voices take them.
SENTENCES = (
    "ðə nˈaɪt tɹˈeɪn wʌz lˈeɪt ɐɡˈɛn.",
    "ðə kwˈaɪɚ sˈɪŋz ˌɔn θˈɜːzdeɪ.",
    "ɐ smˈɔːl bˈeɪkɚɹi ˈoʊpənd hˈɪɹ.",
    "ðə fˈɛɹi nˈiːdz ɹᵻpˈɛɹz sˈuːn.",
)


def download(repository: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, file))


class ResNet18:
    """timm's weights as an ONNX graph, with each batch norm folded into its convolution as exporters do."""

    def __init__(self, safetensors: Path, batch: int) -> None:
        data = safetensors.read_bytes()
        start = 8 + int.from_bytes(data[:8], "little")
        self.weights = {
            name: np.frombuffer(data[start:][slice(*entry["data_offsets"])], np.float32).reshape(entry["shape"])
            for name, entry in json.loads(data[8:start]).items()
            if entry.get("dtype") == "F32"
        }
        self.model = parser.parse_model(
            '<ir_version: 8, opset_import: ["" : 17]>'
            f"resnet18 (float[{batch}, 3, 224, 224] images) => (float[{batch}, 1000] logits) {{}}"
        )
        x = self.add("Relu", self.convolve("images", "conv1", "bn1", stride=2))
        x = self.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for block in (f"layer{stage}.{index}" for stage in range(1, 5) for index in range(2)):
            x = self.residual(x, block)
        x = self.add("Flatten", self.add("GlobalAveragePool", x))
        self.add("Gemm", x, self.weights["fc.weight"], self.weights["fc.bias"], transB=1)
        self.model.graph.node[-1].output[0] = "logits"

    def residual(self, x: str, block: str) -> str:
        halves = f"{block}.downsample.0.weight" in self.weights
        y = self.add("Relu", self.convolve(x, f"{block}.conv1", f"{block}.bn1", stride=1 + halves))
        y = self.convolve(y, f"{block}.conv2", f"{block}.bn2", stride=1)
        skip = self.convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", stride=2) if halves else x
        return self.add("Relu", self.add("Add", y, skip))

    def convolve(self, x: str, convolution: str, norm: str, stride: int) -> str:
        scale = self.weights[f"{norm}.weight"] / np.sqrt(self.weights[f"{norm}.running_var"] + 1e-5)
        kernel = self.weights[f"{convolution}.weight"] * scale[:, None, None, None]
        bias = self.weights[f"{norm}.bias"] - self.weights[f"{norm}.running_mean"] * scale
        side = kernel.shape[-1]
        return self.add("Conv", x, kernel, bias, kernel_shape=[side] * 2, strides=[stride] * 2, pads=[side // 2] * 4)

    def add(self, operator: str, *operands: str | np.ndarray, **attributes: object) -> str:
        graph = self.model.graph
        name = f"{operator}_{len(graph.node)}"
        names = [operand if isinstance(operand, str) else f"{name}.{i}" for i, operand in enumerate(operands)]
        graph.initializer.extend(
            numpy_helper.from_array(operand, weight)
            for operand, weight in zip(operands, names, strict=True)
            if not isinstance(operand, str)
        )
        graph.node.append(helper.make_node(operator, names, [name], name, **attributes))
        return name


def resnet18() -> Samples:
    """Pretrained on ImageNet. The samples are crops of the photograph that comes with Matplotlib."""
    from matplotlib.cbook import get_sample_data
    from PIL import Image

    onnx.save(ResNet18(download("timm/resnet18.a1_in1k", "model.safetensors"), 8).model, FOLDER / "resnet18.onnx")
    photograph, rng = Image.open(get_sample_data("grace_hopper.jpg")), np.random.default_rng(0)

    def crop() -> np.ndarray:
        side = rng.integers(224, min(photograph.size))
        left, top = (rng.integers(size - side) for size in photograph.size)
        pixels = np.asarray(photograph.resize((224, 224), box=(left, top, left + side, top + side))) / 255
        return ((pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).transpose(2, 0, 1)

    return [{"images": np.array([crop() for _ in range(8)], np.float16)} for _ in range(4)]


def detections() -> Samples:
    """A tracker's last stage, with random weights and synthetic samples: it embeds the boxes that survive NMS."""
    model = parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        detections (float[1, 1024, 4] boxes, float[1, 1, 1024] scores, float[1024, 256] features)
            => (float[1, kept, 4] kept_boxes, float[1, 1, kept] kept_scores, float[kept, 128] embeddings)
        <int64[1] most = {300}, float[1] overlap = {0.5}, float[1] least_score = {0.8}, int64 box_column = {2}> {
            wide = MatMul(features, up)
            active = Relu(wide)
            embedded = MatMul(active, down)
            selected = NonMaxSuppression(boxes, scores, most, overlap, least_score)
            rows = Gather<axis = 1>(selected, box_column)
            kept_boxes = Gather<axis = 1>(boxes, rows)
            kept_scores = Gather<axis = 2>(scores, rows)
            embeddings = Gather<axis = 0>(embedded, rows)
        }""")
    rng = np.random.default_rng(0)
    for name, shape in {"up": (256, 1024), "down": (1024, 128)}.items():
        model.graph.initializer.append(numpy_helper.from_array(rng.normal(0, 0.05, shape).astype(np.float32), name))
    onnx.save(model, FOLDER / "detections.onnx")

    def sample() -> dict[str, np.ndarray]:
        corner, size = rng.uniform(0, 400, (1, 1024, 2)), rng.uniform(60, 160, (1, 1024, 2))
        arrays = {
            "boxes": np.concatenate([corner, corner + size], axis=2),
            "scores": rng.permutation(1024).reshape(1, 1, -1) / 1024,  # No two alike, so there is one right order.
            "features": rng.normal(size=(1024, 256)),
        }
        return {name: array.astype(np.float32) for name, array in arrays.items()}

    return [sample() for _ in range(4)]


def piper() -> Samples:
    """The voice en_US-ljspeech-medium. With no noise in `scales`, its output repeats."""
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    shutil.copyfile(download("rhasspy/piper-voices", voice), FOLDER / "piper.onnx")
    ids = json.loads(download("rhasspy/piper-voices", f"{voice}.json").read_bytes())["phoneme_id_map"]
    encoded = ([ids[symbol][0] for symbol in "_".join(f"^{sentence}$")] for sentence in SENTENCES)
    return [
        {"input": np.array([row]), "input_lengths": np.array([len(row)]), "scales": np.array([0, 1, 0], np.float32)}
        for row in encoded
    ]


def flan_t5_samples() -> Samples:
    """Rows are full, since the default rule would judge the outputs at padded positions too, which mean nothing."""
    batches = tokenised("google/flan-t5-small", 6, (8, 128), paragraphs=5)
    return [{name: batch[name] for name in ("input_ids", "attention_mask")} for batch in batches]


def whisper_samples() -> Samples:
    """Synthetic speech: the Piper voice says its sentences in random orders and at several speeds."""
    from onnxruntime import InferenceSession
    from scipy.signal import resample_poly
    from transformers import WhisperFeatureExtractor

    sentences, rng, features = piper(), np.random.default_rng(0), WhisperFeatureExtractor()
    voice = InferenceSession(FOLDER / "piper.onnx")
    speeds = (np.float32([0, length, 0]) for length in (0.9, 1.1, 1.3))
    spoken = [voice.run(None, {**text, "scales": scales})[0].ravel() for scales in speeds for text in sentences]

    def sample(count: int) -> dict[str, np.ndarray]:
        audio = resample_poly(np.concatenate([spoken[at] for at in rng.permutation(len(spoken))[:count]]), 16000, 22050)
        return {"features": features(audio, sampling_rate=16000, return_tensors="np").input_features}

    return [sample(count) for count in (12, 10, 8, 6, 12, 4)]


MAKERS = {
    "minilm": lambda: minilm(FOLDER, 8, 128),
    "resnet18": resnet18,
    "flan-t5-encoder": flan_t5_samples,
    "whisper-layers": whisper_samples,
    "detections": detections,
}


def main(names: list[str]) -> None:
    if not names or not set(names) <= set(MAKERS):
        sys.exit(__doc__)
    for name in names:
        samples = FOLDER / f"{name}-samples"
        samples.mkdir(parents=True, exist_ok=True)
        for index, sample in enumerate(MAKERS[name]()):
            np.savez_compressed(samples / f"{index}.npz", **sample)
        print(samples)


if __name__ == "__main__":
    main(sys.argv[1:])
