"""Prefill and decode steps for distilgpt2, as Optimum exports it into gpt2/, from one prompt a line in prompts.txt."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer


def samples() -> Iterator[dict[str, np.ndarray]]:
    session, tokenizer = onnxruntime.InferenceSession("gpt2/model.onnx"), Tokenizer.from_file("gpt2/tokenizer.json")
    names = [each.name for each in session.get_inputs() if each.name.startswith("past")]
    for prompt in Path("prompts.txt").read_text().splitlines():
        ids, past = np.array([tokenizer.encode(prompt).ids[:16]]), 0
        cache = [np.zeros((1, 12, 0, 64), np.float32)] * len(names)
        for _ in range(3):
            total = past + ids.shape[1]
            sample = dict(zip(names, cache, strict=True), input_ids=ids, position_ids=np.arange(past, total)[None])
            sample["attention_mask"] = np.ones((1, total), np.int64)
            yield sample
            logits, *cache = session.run(None, sample)
            ids, past = logits[:, -1:].argmax(-1), total
