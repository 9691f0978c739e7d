"""Stands in for Triton's ONNX Runtime backend, and runs inside the server. It joins and cuts rows as that one does."""

import json
import time
from pathlib import Path

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, given):
        self.batches = json.loads(given["model_config"])["max_batch_size"] > 0
        self.session = onnxruntime.InferenceSession(
            Path(given["model_repository"], given["model_version"], "model.onnx")
        )

    def execute(self, requests):
        time.sleep(0.02)  # Concurrent requests queue meanwhile, so the server has some to join.
        feeds = [{tensor.name(): tensor.as_numpy() for tensor in request.inputs()} for request in requests]
        joined = {name: np.concatenate([feed[name] for feed in feeds]) for name in feeds[0]}
        outputs = dict(
            zip((each.name for each in self.session.get_outputs()), self.session.run(None, joined), strict=True)
        )
        responses, start = [], 0
        for feed in feeds:
            end = start + len(next(iter(feed.values()))) if self.batches else None
            responses.append(
                triton.InferenceResponse([triton.Tensor(name, y[start:end]) for name, y in outputs.items()])
            )
            start = end
        return responses
