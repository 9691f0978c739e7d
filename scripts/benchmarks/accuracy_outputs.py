"""Compute pretrained models' outputs in FP32 and in lower precisions, for accuracy_rates.py.

    python scripts/benchmarks/accuracy_outputs.py out/accuracy [MODEL...]

It needs torch, transformers, timm and scikit-image, whose photographs are the image samples. Models that the folder
holds already are skipped. Everything runs in PyTorch on the CPU:

    fp16, bf16    Weights and activations have that type. Matrix products and convolutions sum in FP32, as a GPU's do.
    fp16-mixed    Only the operands of matrix products and convolutions are rounded to FP16.
    int8          The operands of linear layers and convolutions are rounded to 8 bits, weights for each channel and
                  activations for each row or image. The sums are in FP32.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import optroute  # noqa: F401 (it turns telemetry off before the libraries below are imported)

# isort: split
import numpy as np
import torch
import transformers
from torch.nn import functional
from torch.overrides import TorchFunctionMode

Outputs = dict[str, torch.Tensor]
TEXTS = [
    ["The river rose overnight, and by morning the lower fields were under water.", "Is the shop open on Sundays?"],
    ["I loved every minute of this film.", "A dull, overlong story that wastes a fine cast and never finds its feet."],
    ["Maria Lopez flew from Madrid to Toronto in 2019 to join the United Nations.", "def add(a, b): return a + b"],
    ["Heat the oil, add two chopped onions and stir until they are soft.", "One, two, three, four, five, six"],
]
PHOTOGRAPHS = ["astronaut", "chelsea", "coffee", "rocket"]
WITH_WEIGHTS = (functional.linear, torch.conv2d, torch.addmm)
PRODUCTS = (*WITH_WEIGHTS, torch.matmul, torch.Tensor.matmul, torch.bmm)


class Arithmetic(TorchFunctionMode):
    def __init__(self, precision: str) -> None:
        super().__init__()
        self._precision = precision

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function not in PRODUCTS:
            return function(*args, **kwargs or {})
        operands = [each.float() if torch.is_tensor(each) else each for each in args]
        data, weights = (1, 2) if function is torch.addmm else (0, 1)
        if self._precision == "fp16-mixed":
            operands[data], operands[weights] = operands[data].half().float(), operands[weights].half().float()
        elif self._precision == "int8" and function in WITH_WEIGHTS:
            axes = (1, 2, 3) if function is torch.conv2d else -1
            operands[data] = in_8_bits(operands[data], axes)
            operands[weights] = in_8_bits(operands[weights], 0 if function is torch.addmm else axes)
        return function(*operands, **kwargs or {}).to(args[data].dtype)


def in_8_bits(tensor: torch.Tensor, axes: Any) -> torch.Tensor:
    step = tensor.abs().amax(axes, keepdim=True).clamp(min=1e-12) / 127
    return (tensor / step).round() * step


def encoder(result: Any) -> Outputs:
    hidden = result.last_hidden_state
    return {"hidden": hidden, "inner": result.hidden_states[-2], "embedding": functional.normalize(hidden[:, 0])}


def classifier(result: Any) -> Outputs:
    logits = result.logits
    return {"logits": logits, "probabilities": logits.softmax(-1), "log-probabilities": logits.log_softmax(-1)}


def language_model(result: Any) -> Outputs:
    last = result.logits[:, -1]
    return {
        "logits": result.logits[:, -4:],
        "probabilities": last.softmax(-1),
        "masked logits": last.masked_fill(torch.arange(last.shape[-1]) % 1000 != 13, -1e4),
        "hidden": result.hidden_states[-1],
        "inner": result.hidden_states[3],
        "attention": result.attentions[-1],
    }


def convolutional(result: Any) -> Outputs:
    features = result.hidden_states[-1]
    relu = {"features": features, "pooled": features.mean((2, 3)), "early features": result.hidden_states[2]}
    return {**classifier(result), **relu}


def detector(result: Any) -> Outputs:
    """In the layouts that exported detectors have, with boxes in pixels."""
    boxes, scores = 640 * result.pred_boxes, result.logits.softmax(-1)[..., :-1]
    head = torch.cat([boxes, scores], -1)
    corners = torch.cat([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], -1)
    rows = torch.cat([corners, scores.amax(-1, keepdim=True)], -1)
    return {"head": head.mT, "flat head": head.flatten(1), "rows": rows, "scores": scores, "logits": result.logits}


MODELS: dict[str, tuple[str, str, Callable[[Any], Outputs]]] = {
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "AutoModel", encoder),
    "flan-t5": ("google/flan-t5-small", "T5EncoderModel", encoder),
    "distilgpt2": ("distilbert/distilgpt2", "AutoModelForCausalLM", language_model),
    "resnet-50": ("microsoft/resnet-50", "AutoModelForImageClassification", convolutional),
    "detr": ("facebook/detr-resnet-50", "AutoModelForObjectDetection", detector),
    "sst-2": (
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "AutoModelForSequenceClassification",
        classifier,
    ),
    "dinov2": ("facebook/dinov2-small", "AutoModel", encoder),
    "e5": ("intfloat/e5-small-v2", "AutoModel", encoder),
    "bert-ner": ("dslim/bert-base-NER", "AutoModelForTokenClassification", classifier),
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", "AutoModelForCausalLM", language_model),
}


def samples(repository: str, model: Any) -> list[Outputs]:
    if model.main_input_name == "pixel_values":
        from skimage import data

        images = (torch.tensor(getattr(data, name)()).permute(2, 0, 1)[None] / 255 for name in PHOTOGRAPHS)
        resized = (functional.interpolate(image, (224, 224), mode="bilinear", antialias=True) for image in images)
        return [{"pixel_values": (image - 0.45) / 0.226} for image in resized]
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    if model.can_generate():
        return [dict(tokenizer(texts[:1], return_tensors="pt")) for texts in TEXTS]
    return [dict(tokenizer(texts, padding=True, return_tensors="pt")) for texts in TEXTS]


def compute(name: str) -> dict[str, np.ndarray]:
    """By precision/output/sample."""
    repository, kind, outputs_of = MODELS[name]
    original = getattr(transformers, kind).from_pretrained(repository, dtype=torch.float32, attn_implementation="eager")
    given, arrays = samples(repository, original), {}
    extras = {"output_hidden_states": True, **({"output_attentions": True} if original.can_generate() else {})}
    for precision in ("fp32", "fp16", "fp16-mixed", "bf16", "int8"):
        dtype = {"fp16": torch.float16, "bf16": torch.bfloat16}.get(precision, torch.float32)
        model = copy.deepcopy(original).to(dtype)
        for number, sample in enumerate(given):
            inputs = {key: value.to(dtype) if value.is_floating_point() else value for key, value in sample.items()}
            with torch.no_grad(), Arithmetic(precision):
                outputs = outputs_of(model(**inputs, **extras))
            arrays |= {f"{precision}/{key}/{number}": tensor.float().numpy() for key, tensor in outputs.items()}
    return arrays


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:] or MODELS:
        if not (folder / f"{name}.npz").exists():
            np.savez(folder / f"{name}.npz", **compute(name))
            print(name, flush=True)
