"""Export the PyTorch models of the study files in studies/, under out/models. It needs torch and transformers.

    python scripts/exported_models.py bert-layers llama-block swin-stage flan-t5-encoder whisper-layers

The last two are pretrained, and the others have random weights. study_models.py makes the samples of those two.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import optroute  # noqa: F401 (it turns telemetry off before the libraries below are imported)

# isort: split
import onnxruntime
import torch
import transformers

FOLDER = Path(__file__).parents[1] / "out" / "models"
Example = tuple[torch.nn.Module, dict[str, torch.Tensor]]


class HiddenStates(torch.nn.Module):
    """A model of transformers with plain tensors in, and its last hidden state out."""

    def __init__(self, model: torch.nn.Module, *keywords: str, **fixed: Any) -> None:
        super().__init__()
        self.model, self.keywords, self.fixed = model, keywords, fixed

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.keywords, inputs, strict=True)), **self.fixed)[0]


class MaskedText(HiddenStates):
    """The mask becomes a bias by plain arithmetic. The model's own way needs operators on booleans."""

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        bias = (1 - attention_mask[:, None, None, :].float()) * torch.finfo(torch.float32).min
        return self.model(input_ids=input_ids, attention_mask=bias)[0]


def untrained(config: transformers.PretrainedConfig, **options: Any) -> torch.nn.Module:
    return transformers.AutoModel.from_config(config, attn_implementation="eager", **options)


def bert_layers() -> Example:
    """Two encoder layers of MiniLM's size."""
    config = transformers.BertConfig(
        hidden_size=384, num_hidden_layers=2, num_attention_heads=12, intermediate_size=1536
    )
    return HiddenStates(untrained(config).encoder, "hidden_states"), {"x": torch.randn(8, 128, 384)}


class LlamaBlock(torch.nn.Module):
    """Written out, because TensorRT 8.6.0 had not built the export of transformers' own after three minutes."""

    def __init__(self, tokens: int, width: int, heads: int, inner: int) -> None:
        super().__init__()
        self.split = (-1, tokens, heads, width // heads)
        self.half_head = width // heads // 2
        self.q, self.k, self.v, self.o = (torch.nn.Linear(width, width, bias=False) for _ in range(4))
        self.gate, self.up = (torch.nn.Linear(width, inner, bias=False) for _ in range(2))
        self.down = torch.nn.Linear(inner, width, bias=False)
        self.scales = torch.nn.ParameterList(1 + 0.1 * torch.randn(width) for _ in range(2))
        angles = torch.outer(torch.arange(tokens), 1e4 ** -(torch.arange(self.half_head) / self.half_head)).repeat(1, 2)
        self.cos, self.sin, self.causal = angles.cos(), angles.sin(), torch.full((tokens, tokens), -1e4).triu(1)

    def norm(self, x: torch.Tensor, index: int) -> torch.Tensor:
        return x / torch.sqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.scales[index]

    def rotated(self, x: torch.Tensor) -> torch.Tensor:
        return x * self.cos + torch.cat((-x[..., self.half_head :], x[..., : self.half_head]), -1) * self.sin

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        normed = self.norm(x, 0)
        q, k, v = (linear(normed).reshape(self.split).transpose(1, 2) for linear in (self.q, self.k, self.v))
        scores = self.rotated(q) @ self.rotated(k).transpose(2, 3) * self.split[-1] ** -0.5 + self.causal
        x = x + self.o((scores.softmax(-1) @ v).transpose(1, 2).reshape(-1, self.split[1], self.o.in_features))
        normed = self.norm(x, 1)
        return x + self.down(torch.nn.functional.silu(self.gate(normed)) * self.up(normed))


def llama_block() -> Example:
    """One decoder block with rotary embeddings and a gated feed-forward part."""
    return LlamaBlock(tokens=256, width=512, heads=8, inner=1408), {"x": torch.randn(2, 256, 512)}


def swin_stage() -> Example:
    """The patch embedding and the first stage of Swin-T."""
    config = transformers.SwinConfig(depths=[2], num_heads=[3])
    return HiddenStates(untrained(config), "pixel_values"), {"images": torch.randn(8, 3, 224, 224)}


def flan_t5_encoder() -> Example:
    """Pretrained. Some of its activations are too large for FP16."""
    model = transformers.T5EncoderModel.from_pretrained("google/flan-t5-small", attn_implementation="eager")
    # The positions' bias is stored, since its buckets come from a rounded logarithm that differs between runtimes.
    attention = model.encoder.block[0].layer[0].SelfAttention
    bias = attention.compute_bias(128, 128).detach()
    attention.compute_bias = lambda *_, **__: bias
    return MaskedText(model), {name: torch.ones(8, 128, dtype=torch.int64) for name in ("input_ids", "attention_mask")}


def whisper_layers() -> Example:
    """Pretrained. With all four layers, FP16 moves a few frames by up to 18%, which fails the default check."""
    model = transformers.WhisperModel.from_pretrained("openai/whisper-tiny", attn_implementation="eager")
    del model.encoder.layers[2:]
    return HiddenStates(model.encoder, "input_features"), {"features": torch.randn(1, 80, 3000)}


MAKERS: dict[str, Callable[[], Example]] = {
    "bert-layers": bert_layers,
    "llama-block": llama_block,
    "swin-stage": swin_stage,
    "flan-t5-encoder": flan_t5_encoder,
    "whisper-layers": whisper_layers,
}


def fold_constants(file: Path) -> None:
    """The export computes its window masks and paddings with hundreds of operators on shapes."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(file)
    onnxruntime.InferenceSession(file.read_bytes(), options, disabled_optimizers=["MatMulAddFusion"])


def main(names: list[str]) -> None:
    if not names or not set(names) <= set(MAKERS):
        sys.exit(__doc__)
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name in names:
        torch.manual_seed(0)
        (model, inputs), file = MAKERS[name](), FOLDER / f"{name}.onnx"
        tensors = {"input_names": list(inputs), "output_names": ["hidden_states"]}
        # TensorRT 8.6 reads no operator set after 17, which only the older exporter writes.
        torch.onnx.export(model.eval(), tuple(inputs.values()), file, opset_version=17, dynamo=False, **tensors)
        if name == "swin-stage":
            fold_constants(file)
        print(file)


if __name__ == "__main__":
    main(sys.argv[1:])
