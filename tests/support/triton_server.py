"""A real Triton server on the loopback address, as `scripts/install-triton` installs it."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

import numpy as np

from tests.support.program import ROOT

INSTALLED = ROOT / ".venv-triton"
HOST = "127.0.0.1"
TYPES = {"FP32": "float32", "INT64": "int64", "BOOL": "bool"}
_SECONDS_TO_START = 120


class Client:
    def __init__(self, port):
        self._port = port

    def ask(self, path, body=None):
        with closing(HTTPConnection(HOST, self._port, timeout=60)) as connection:
            connection.request("POST" if body else "GET", f"/v2/{path}", body and json.dumps(body))
            response = connection.getresponse()
            if response.status != 200:
                raise ConnectionError(response.read().decode())
            return json.loads(response.read() or "{}")

    def infer(self, model, inputs):
        names = {dtype: name for name, dtype in TYPES.items()}
        sent = [
            {"name": name, "datatype": names[x.dtype.name], "shape": x.shape, "data": x.ravel().tolist()}
            for name, x in inputs.items()
        ]
        outputs = self.ask(f"models/{model}/infer", {"inputs": sent})["outputs"]
        return {y["name"]: np.array(y["data"], TYPES[y["datatype"]]).reshape(y["shape"]) for y in outputs}

    def batch_sizes(self, model):
        """Those that it has run at. Without a batch size in its configuration, every run counts as 1."""
        return {each["batch_size"] for each in self.ask(f"models/{model}/stats")["model_stats"][0]["batch_stats"]}


@contextmanager
def serving(repository, scratch):
    """Gives a client once every model has loaded and warmed up."""
    (scratch / "onnxruntime").mkdir()
    shutil.copy(Path(__file__).with_name("triton_backend.py"), scratch / "onnxruntime/model.py")
    (scratch / "python").symlink_to(INSTALLED / "server/backends/python")
    with socket.create_server((HOST, 0)) as free:
        port = free.getsockname()[1]
    command = [
        INSTALLED / "server/bin/tritonserver",
        f"--model-repository={repository}",
        f"--backend-directory={scratch}",
        f"--http-address={HOST}",
        f"--http-port={port}",
        *(f"--allow-{service}=false" for service in ("grpc", "metrics", "sagemaker", "vertex-ai")),
    ]
    # The Python backend finds its packages by the first Python on the path, and needs that one's shared library.
    env = {
        "PATH": f"{INSTALLED / 'bin'}:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": str((INSTALLED / "bin/python").resolve().parents[1] / "lib"),
        "ORT_DISABLE_TELEMETRY": "1",
        "CUDA_VISIBLE_DEVICES": "",
    }
    log, client, deadline = scratch / "log", Client(port), time.monotonic() + _SECONDS_TO_START
    with log.open("w") as output, subprocess.Popen(command, env=env, stdout=output, stderr=output) as server:
        try:
            while True:
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                with suppress(ConnectionError):
                    client.ask("health/ready")
                    break
                time.sleep(0.1)
            yield client
        finally:
            server.terminate()
