"""The optimisation flags of the installed gcc, as knobs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from optroute.backends.command.arguments import Option, compiler_option, has_placeholder
from optroute.backends.command.asking import ask
from optroute.errors import InputError
from optroute.space import Knob

_SWITCH = re.compile(r"^\s+-f(?!no-)([\w-]+)\s+\[(enabled|disabled)\]\s*$", re.MULTILINE)
_CHOICE = re.compile(r"^\s+-f([\w-]+)=\[([\w|-]+)\]\s+([\w-]+)\s*$", re.MULTILINE)
_UNDECIDED = re.compile(r"^\s+-f(?!no-)([\w-]+)[ \t]*$", re.MULTILINE)
_PARAMETER = re.compile(r"^\s+--param=([\w-]+)=(?:<(\d+),(\d+)>)?[ \t]+(\d+)\s*$", re.MULTILINE)
_UNSET = "default"

_NUMERICS = (
    *("*-math", "*-math-*", "math-errno", "cx-*", "excess-precision", "float-store", "fp-*"),
    *("signaling-nans", "signed-zeros", "single-precision-constant"),
)
# These set what a program means, how it links or how it is protected. No check of its results would notice.
_NOT_TUNING = (
    *("allow-store-data-races", "*exceptions", "*unwind-tables", "finite-loops", "strict-enums", "*rapv*"),
    *("strict-volatile-bitfields", "unconstrained-commons", "keep-gc-roots-live", "nothrow-opt", "rtti"),
    *("pack-struct", "short-*", "*-struct-return", "semantic-interposition", "live-patching", "unreachable-traps"),
    *("harden*", "stack-check", "stack-clash-protection", "stack-protector*", "trivial-auto-var-init"),
    *("branch-probabilities", "profile-*", "opt-info", "save-optimization-record", "var-tracking*"),
)
# Where one of these is off, the program may rely on that or the target may lack it. So none is ever switched on.
_ONLY_OFF = (
    *("strict-aliasing", "delete-null-pointer-checks", "aggressive-loop-optimizations", "lifetime-dse"),
    *("delayed-branch", "section-anchors", "unroll-completely-grow-size"),
)
# Of some 300 parameters, most only bound the compiler's own time. These trade size against speed.
_PARAMETERS = (
    *("max-inline-insns-auto", "max-inline-insns-single", "early-inlining-insns", "inline-min-speedup"),
    *("inline-unit-growth", "large-function-*", "large-stack-frame*", "max-inline-functions-called-once-insns"),
    *("ipa-cp-eval-threshold", "max-completely-peel-times", "max-completely-peeled-insns", "max-peel-times"),
    *("max-unroll-times", "max-unrolled-insns", "max-average-unrolled-insns", "max-unswitch-insns"),
    *("max-jump-thread-duplication-stmts", "max-fsm-thread-path-insns", "max-loop-header-insns"),
    *("max-grow-copy-bb-insns", "min-crossjump-insns", "max-rtl-if-conversion-insns", "predictable-branch-outcome"),
    *("align-threshold", "align-loop-iterations", "sink-frequency-threshold", "gcse-unrestricted-cost"),
)


def gcc_options(compiler: str, build: Sequence[str], folder: Path) -> list[Option]:
    """Each default is the flag's state under the options that the build command already has."""
    words = re.sub("--param\n", "--param=", "\n".join(build)).split("\n")
    given = [word for word in words if re.match(r"-(O|m.|f.|std=|-param=)", word) and not has_placeholder(word)]
    if not (options := _flags(ask([compiler, *given, "-Q", "--help=optimizers"], folder))):
        raise InputError(f"{compiler} lists no optimisation flags. Set `compiler` under [command] to a gcc or g++.")
    return options + _parameters(ask([compiler, *given, "-Q", "--help=params"], folder))


def _flags(listing: str) -> list[Option]:
    options = {}
    for flag in _UNDECIDED.findall(listing):  # gcc settles these only once it knows the target and the language.
        ways = {"off": [f"-fno-{flag}"]} | ({} if flag in _ONLY_OFF else {"on": [f"-f{flag}"]})
        options[flag] = compiler_option(_knob(flag, [_UNSET, *ways], _UNSET), **ways)
    for flag, values, state in _CHOICE.findall(listing):
        if state in values.split("|"):
            options[flag] = compiler_option(_knob(flag, values.split("|"), state), f"-f{flag}={{value}}")
    for flag, state in _SWITCH.findall(listing):
        if state == "enabled" or flag not in _ONLY_OFF:
            knob = _knob(flag, [False, True], state == "enabled")
            options[flag] = compiler_option(knob, true=[f"-f{flag}"], false=[f"-fno-{flag}"])
    return [option for flag, option in sorted(options.items()) if not _matches(flag, _NOT_TUNING)]


def _parameters(listing: str) -> list[Option]:
    """Each from a quarter to four times its default."""
    options = []
    for name, least, most, text in _PARAMETER.findall(listing):
        default = int(text)
        if default and _matches(name, _PARAMETERS):
            scaled = {max(1, default * quarters // 4) for quarters in (1, 2, 4, 8, 16)}
            values = sorted(value for value in scaled if not most or int(least) <= value <= int(most))
            knob = Knob(f"gcc.param.{name}", values, default, help=f"--param={name}")
            options.append(compiler_option(knob, f"--param={name}={{value}}"))
    return options


def _knob(flag: str, values: Sequence[str | bool], default: str | bool) -> Knob:
    return Knob(f"gcc.{flag}", values, default, help=f"-f{flag}", numerics=_matches(flag, _NUMERICS))


def _matches(flag: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(flag, pattern) for pattern in patterns)
