"""The documented options of nvcc and ptxas that shape device code, as knobs."""

from __future__ import annotations

import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from optroute.backends.command.arguments import Option, compiler_option
from optroute.backends.command.asking import ask
from optroute.errors import InputError
from optroute.space import Knob, Value

_UNSET = "default"
_SWITCH = ()
"""The values of an option that takes none."""


@dataclass(frozen=True)
class _Documented:
    long: str
    short: str
    values: Sequence[Value]
    help: str
    default: Value | None = None
    prior: float = 1.0
    numerics: bool = False

    def is_in(self, words: Sequence[str]) -> bool:
        return any(re.match(rf"(--{self.long}|-{self.short})(=|\d|$)", word) for word in words)

    def option(self, tool: str) -> Option:
        name, values = f"{tool}.{self.long}", self.values or (False, True)
        knob = Knob(name, values, self.default, help=self.help, prior=self.prior, numerics=self.numerics)
        flag = f"--{self.long}={{value}}" if self.values else f"--{self.long}"
        return compiler_option(knob, flag if tool == "nvcc" else f"-Xptxas={flag}")


_NVCC = (
    _Documented("maxrregcount", "maxrregcount", (_UNSET, 32, 40, 48, 64, 80, 96, 128, 168, 255), "Register cap"),
    _Documented("extra-device-vectorization", "extra-device-vectorization", _SWITCH, "Vectorise more eagerly"),
    _Documented("jump-table-density", "jtd", (0, 25, 50, 75, 101), "When a switch becomes a jump table", 101, 0.3),
    _Documented("use_fast_math", "use_fast_math", _SWITCH, "Approximate maths functions", numerics=True),
    _Documented("ftz", "ftz", (False, True), "Treat denormals as zero", numerics=True),
    _Documented("prec-div", "prec-div", (True, False), "Divide exactly", numerics=True),
    _Documented("prec-sqrt", "prec-sqrt", (True, False), "Take roots exactly", numerics=True),
    _Documented("fmad", "fmad", (True, False), "Fuse multiplications with additions", numerics=True),
    _Documented("restrict", "restrict", _SWITCH, "Assume that a kernel's pointers never alias", numerics=True),
)
_PTXAS = (
    _Documented("opt-level", "O", (1, 2, 3), "How hard ptxas optimises", 3, 0.5),
    _Documented("register-usage-level", "regUsageLevel", range(11), "How freely passes spend registers", 5, 3),
    _Documented("allow-expensive-optimizations", "allow-expensive-optimizations", (True, False), "Run slow passes"),
    _Documented("minnctapersm", "minnctapersm", (_UNSET, 1, 2, 3, 4), "Blocks to fit on a multiprocessor"),
    _Documented("def-load-cache", "dlcm", (_UNSET, "ca", "cg", "cs"), "Cache policy of loads"),
    _Documented("def-store-cache", "dscm", (_UNSET, "cg", "cs", "wt"), "Cache policy of stores"),
    _Documented("disable-optimizer-constants", "disable-optimizer-consts", _SWITCH, "No constant bank", prior=0.5),
    _Documented("dont-merge-basicblocks", "no-bb-merge", _SWITCH, "Keep basic blocks apart", prior=0.5),
    _Documented("return-at-end", "ret-end", _SWITCH, "Keep the last return instruction", prior=0.3),
    _Documented("optimize-float-atomics", "opt-fp-atomics", _SWITCH, "Combine atomic sums", numerics=True),
)


def nvcc_options(compiler: str, build: Sequence[str], folder: Path) -> list[Option]:
    """Those that this release has, less those that the build command sets itself."""
    manual = ask([compiler, "--help"], folder)
    if "--ptxas-options" not in manual:
        raise InputError(f"{compiler} is not nvcc. Set `compiler` under [command] to the nvcc that the build runs.")
    beside = Path(shutil.which(compiler) or folder / compiler).resolve().with_name("ptxas")
    manuals = {"nvcc": manual, "ptxas": ask([str(beside) if beside.exists() else "ptxas", "--help"], folder)}
    given = {"nvcc": build, "ptxas": _for_ptxas(build)}
    return [
        documented.option(tool)
        for tool, table in (("nvcc", _NVCC), ("ptxas", _PTXAS))
        for documented in table
        if f"--{documented.long} " in manuals[tool] and not documented.is_in(given[tool])
    ]


def _for_ptxas(build: Sequence[str]) -> list[str]:
    lists = re.findall(r"(?:-Xptxas|--ptxas-options)[=\n](.*)", "\n".join(build))
    return [word for options in lists for word in re.split(r"[,\s]", options)]
