"""Which of NVIDIA's packages go with which driver, and what to install where they do not."""

from __future__ import annotations

import re
from collections.abc import Iterable
from importlib.metadata import distributions

INSTALL_TENSORRT = (
    "pip install 'optroute[tensorrt-cu13]', or 'optroute[tensorrt-cu12]' if nvidia-smi shows CUDA Version 12"
)
INSTALL_CUDA = "pip install 'optroute[cuda13]', or 'optroute[cuda12]' if nvidia-smi shows CUDA Version 12"
_OLDEST_CUDA = 12
_FIRST_DRIVER = {12: 525, 13: 580}


def cure_for_old_driver(driver_cuda: str) -> str | None:
    """What to do if the driver, which supports this version of CUDA, is too old. None if nothing shows that it is."""
    supported = int(driver_cuda.partition(".")[0])
    installed = {(package.name or "").lower().replace("_", "-"): package.version for package in distributions()}
    tensorrt = _built_for("tensorrt", installed)
    in_use = tensorrt or _built_for("tensorrt-rtx", installed)
    needed = max(_OLDEST_CUDA, int(installed.get("cuda-bindings", "0").partition(".")[0]), *in_use.values())
    if needed <= supported:
        return None
    release = f" to release {_FIRST_DRIVER[needed]} or later" if needed in _FIRST_DRIVER else ""
    advice = (
        f"The NVIDIA driver supports CUDA {driver_cuda}, and the installed packages need CUDA {needed}. "
        f"Update the driver{release}"
    )
    if supported < _OLDEST_CUDA:
        return f"{advice}."
    bindings = f"'optroute[cuda{supported}]'"
    if all(cuda <= supported for cuda in in_use.values()):
        return f"{advice}, or run: pip install {bindings}"
    # The packages for two versions of CUDA hold the same files, so the one must go before the other comes.
    older = f"'optroute[tensorrt-cu{supported}]'" if tensorrt else f"{bindings} tensorrt-rtx-cu{supported}"
    return f"{advice}, or run: pip uninstall {' '.join(sorted(in_use))} && pip install {older}"


def _built_for(product: str, installed: Iterable[str]) -> dict[str, int]:
    """The product's packages, each with its major version of CUDA, or 0 if its name has none."""
    matches = (re.fullmatch(rf"{product}(?:-cu(\d+))?(?:-libs|-bindings)?", name) for name in installed)
    return {match[0]: int(match[1] or 0) for match in matches if match}
