"""Finds, in Python source, the names of TensorRT that it uses.

The bindings have no type stubs, so an object's class is told by its variable's name. An attribute of any other
variable counts too, if TensorRT has it and neither optroute nor Python's own types do.
"""

import ast
import io
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

MODULE, ANY = "", "*"
CLASS_OF = {
    "trt": MODULE,
    "tensorrt": MODULE,
    "builder": "Builder",
    "runtime": "Runtime",
    "config": "IBuilderConfig",
    "new_network": "INetworkDefinition",
    "network": "INetworkDefinition",
    "definition": "INetworkDefinition",
    "parser": "OnnxParser",
    "layer": "ILayer",
    "tensor": "ITensor",
    "cache": "ITimingCache",
    "engine": "ICudaEngine",
    "context": "IExecutionContext",
    "get_plugin_registry": "IPluginRegistry",
}
# These take names as text, and do without those that a version lacks.
_ASKING = {
    "Flag": "BuilderFlag",
    "Pool": "MemoryPoolType",
    "Preview": "PreviewFeature",
    "TacticSource": "TacticSource",
    "has_layer": "LayerType",
    **dict.fromkeys(("Attribute", "Count", "SizeAttribute", "TilingLevel"), "IBuilderConfig"),
}
_OTHER_TYPES = (str, list, dict, set, Path, io.BufferedRandom, np.ndarray, np.dtype, onnxruntime.SessionOptions)
_ONNX_TYPES = (onnx.ModelProto, onnx.GraphProto, onnx.NodeProto, onnx.TensorProto, onnx.TypeProto.Tensor)


@dataclass(frozen=True)
class Use:
    owner: str
    name: str
    call: ast.Call | None = None
    is_question: bool = False
    """Whether the code asks if it exists."""


def names_defined(trees):
    """By the trees, and by the other types that they use."""
    names = {name for kind in _OTHER_TYPES for name in dir(kind)}
    names |= {field.name for kind in _ONNX_TYPES for field in kind.DESCRIPTOR.fields}
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.AnnAssign):
            names.add(_last_name(node.target))
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and _last_name(node.value) == "self":
            names.add(node.attr)
    return names


def uses_in(tree, apis, others):
    """`apis` are the members of each class in each version, and `others` the names that belong to other code too."""
    calls = {node.func: node for node in ast.walk(tree) if isinstance(node, ast.Call)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            found = [Use(_owner(node.value), node.attr, calls.get(node))]
        elif isinstance(node, ast.Call):
            found = _questions(node)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):  # Recipes that are given to users.
            found = [Use("IBuilderConfig", name) for name in re.findall(r"\bconfig\.(\w+)(?:\(| =)", node.value)]
            found += [Use(*names) for names in re.findall(r"\btrt\.(\w+)\.([A-Z]\w*)", node.value)]
        else:
            continue
        for use in found:
            is_known = (overloads(api, use) is not None for api in apis)
            is_new = use.name not in others and not use.name.startswith("_")
            if (is_new and any(is_known)) if use.owner == ANY else (is_new or any(is_known)):
                yield use


def overloads(api, use):
    """None if this version lacks the name."""
    owners = api.values() if use.owner == ANY else [api.get(use.owner, {})]
    found = [members[use.name] for members in owners if use.name in members]
    return [overload for each in found for overload in each] if found else None


def accepts(parameters, call):
    names, keywords = [name.rstrip("=") for name in parameters], {keyword.arg for keyword in call.keywords}
    given = sum(not isinstance(argument, ast.Starred) for argument in call.args)
    is_open = given < len(call.args) or None in keywords
    missing = [name for name in parameters[given:] if not name.endswith("=") and name not in keywords]
    return given <= len(names) and keywords - {None} <= set(names[given:]) and (is_open or not missing)


def _questions(call):
    function = _last_name(call.func)
    texts = [node.value for node in call.args if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    if function in ("hasattr", "getattr") and texts and isinstance(call.args[1], ast.Constant):
        return [Use(_owner(call.args[0]), texts[0], is_question=function == "hasattr" or len(call.args) == 3)]
    return [Use(_ASKING[function], text, is_question=True) for text in texts if function in _ASKING]


def _owner(node):
    if isinstance(node, ast.Attribute) and node.attr[0].isupper() and _owner(node.value) != ANY:
        return node.attr
    return CLASS_OF.get(_last_name(node).lstrip("_"), ANY)


def _last_name(node):
    return _last_name(node.func) if isinstance(node, ast.Call) else getattr(node, "attr", getattr(node, "id", ""))
