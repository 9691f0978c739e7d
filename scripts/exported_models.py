"""Export the PyTorch models of the study files in studies/, under out/models. It needs torch and transformers.

    python scripts/exported_models.py bert-layers llama-block swin-stage vit-layers flan-t5-encoder

All but flan-t5-encoder have random weights. study_models.py makes the samples of the last two.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

FOLDER = Path(__file__).parents[1] / "out" / "models"
Example = tuple["HiddenStates", dict[str, torch.Tensor]]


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


def llama_block() -> Example:
    """One decoder block with rotary embeddings, grouped queries and a gated feed-forward part."""
    config = transformers.LlamaConfig(
        hidden_size=512, num_hidden_layers=1, num_attention_heads=8, num_key_value_heads=4, intermediate_size=1408
    )
    causal = torch.full((1, 1, 256, 256), -1e4).triu(1)
    model = HiddenStates(untrained(config), "inputs_embeds", attention_mask=causal, use_cache=False)
    return model, {"x": torch.randn(2, 256, 512)}


def swin_stage() -> Example:
    """The patch embedding and the first stage of Swin-T."""
    config = transformers.SwinConfig(depths=[2], num_heads=[3])
    return HiddenStates(untrained(config), "pixel_values"), {"images": torch.randn(8, 3, 224, 224)}


def vit_layers() -> Example:
    """The patch embedding and two layers of ViT-B."""
    model = untrained(transformers.ViTConfig(num_hidden_layers=2), add_pooling_layer=False)
    return HiddenStates(model, "pixel_values"), {"images": torch.randn(32, 3, 224, 224)}


def flan_t5_encoder() -> Example:
    """Pretrained. Some of its activations are too large for FP16."""
    model = transformers.T5EncoderModel.from_pretrained("google/flan-t5-small", attn_implementation="eager")
    # The positions' bias is stored, since its buckets come from a rounded logarithm that differs between runtimes.
    attention = model.encoder.block[0].layer[0].SelfAttention
    bias = attention.compute_bias(128, 128).detach()
    attention.compute_bias = lambda *_, **__: bias
    return MaskedText(model), {name: torch.ones(8, 128, dtype=torch.int64) for name in ("input_ids", "attention_mask")}


MAKERS: dict[str, Callable[[], Example]] = {
    "bert-layers": bert_layers,
    "llama-block": llama_block,
    "swin-stage": swin_stage,
    "vit-layers": vit_layers,
    "flan-t5-encoder": flan_t5_encoder,
}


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
        print(file)


if __name__ == "__main__":
    main(sys.argv[1:])
