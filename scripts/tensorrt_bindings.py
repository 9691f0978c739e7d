"""Install the real Python bindings of several TensorRT versions into this environment, for the tests.

The bindings are wheels of 1 MB. They import beside placeholders for TensorRT's libraries, and then have every class,
enum and signature, but make no builder. Each version's folder also gets `api.json`, which lists those.
"""

from __future__ import annotations

import hashlib
import json
import platform
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any

FOLDER = Path(sys.prefix) / "tensorrt-bindings"
# Each with the newest Python that it has a wheel for.
WHEELS = {
    "8.6": ("tensorrt-bindings==8.6.1", (3, 11)),
    "10.0": ("tensorrt-cu12-bindings==10.0.1", (3, 12)),
    "10.16": ("tensorrt-cu12-bindings==10.16.1.11", (3, 13)),
    "11.1": ("tensorrt-cu12-bindings==11.1.0.106", (3, 14)),
}
LIBRARIES = ("nvinfer", "nvinfer_plugin", "nvonnxparser", "nvparsers")


def install(version: str) -> None:
    folder = FOLDER / version
    shutil.rmtree(folder, ignore_errors=True)
    pip = ["-m", "pip", "install", "--quiet", "--no-deps", "--only-binary=:all:", "--disable-pip-version-check"]
    run(sys.executable, *pip, "--target", folder, WHEELS[version][0])
    package = folder / "tensorrt_bindings"
    wanted = re.findall(r" U (?!_?Py)(\w+)$", run("nm", "-D", "-u", package / "tensorrt.so"), re.MULTILINE)
    source = "".join(f"void *{name}(void) {{ return 0; }}\n" for name in wanted)
    for library in LIBRARIES:
        file = package / f"lib{library}.so.{version.partition('.')[0]}"
        run("cc", "-shared", "-fPIC", "-x", "c", "-", "-o", file, given=source)
    (folder / "tensorrt.py").write_text("from tensorrt_bindings import *\nfrom tensorrt_bindings import __version__\n")
    (folder / "api.json").write_text(run(sys.executable, __file__, folder))


def run(*command: object, given: str = "") -> str:
    done = subprocess.run(list(map(str, command)), input=given, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"Cannot install TensorRT's bindings for the tests, because {command[0]} failed:\n{done.stderr}")
    return done.stdout


def describe(module: Any) -> dict[str, Any]:
    """The members of the module, under the name "", and of each class. Also the values of each enum."""
    classes = {name: value for name, value in vars(module).items() if isinstance(value, type)}
    classes["Severity"] = module.ILogger.Severity
    enums = {name: kind.__members__ for name, kind in classes.items() if hasattr(kind, "__members__")}
    return {
        "version": module.__version__,
        "members": {name: members(owner) for name, owner in {"": module, **classes}.items()},
        "enums": {name: {key: int(value) for key, value in values.items()} for name, values in enums.items()},
    }


def members(owner: Any) -> dict[str, list[list[str]]]:
    """Each with its overloads, which only a docstring gives. A parameter that has a default ends in `=`."""
    found = {}
    for name in dir(owner):
        member = getattr(owner, name, None)
        function = member.__init__ if isinstance(member, type) else member
        text = (function.__doc__ or "") if callable(function) else ""
        overloads = re.findall(r"^(?:\d+\. )?\w+\((.*)\) -> ", text, re.MULTILINE)
        found[name] = [parameters(overload) for overload in overloads if "*args" not in overload]
    return found


def parameters(overload: str) -> list[str]:
    named = re.findall(r"(\w+): (.*?)(?=, \w+: |$)", overload)
    return [name + "=" * (" = " in rest) for name, rest in named if name != "self"]


def main() -> None:
    stamp, wanted = FOLDER / "installed", hashlib.sha256(Path(__file__).read_bytes()).hexdigest()
    if stamp.exists() and stamp.read_text() == wanted:
        return
    if platform.machine() != "x86_64" or not (shutil.which("cc") and shutil.which("nm")):
        print("The tests against TensorRT 8.6, 10 and 11 are skipped: they need x86-64, cc and nm.", file=sys.stderr)
        return
    FOLDER.mkdir(exist_ok=True)
    with ThreadPoolExecutor() as threads:
        list(threads.map(install, [version for version, (_, last) in WHEELS.items() if sys.version_info[:2] <= last]))
    stamp.write_text(wanted)


if __name__ == "__main__":
    if sys.argv[1:]:  # Two versions cannot share a process, so each is described in its own.
        sys.path.insert(0, sys.argv[1])
        print(json.dumps(describe(import_module("tensorrt"))))
    else:
        main()
