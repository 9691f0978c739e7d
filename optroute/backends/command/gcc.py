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
# A program that is built without one of these may rely on that, so they are only ever switched off.
_ASSUMPTIONS = ("strict-aliasing", "delete-null-pointer-checks", "aggressive-loop-optimizations", "lifetime-dse")


def gcc_options(compiler: str, build: Sequence[str], folder: Path) -> list[Option]:
    """Each default is the flag's state under the options that the build command already has."""
    given = [word for word in build if re.match(r"-(O|m|std=|f(?!$))", word) and not has_placeholder(word)]
    listing = ask([compiler, *given, "-Q", "--help=optimizers"], folder)
    if not (options := parse_listing(listing)):
        raise InputError(f"{compiler} lists no optimisation flags. Set `compiler` under [command] to a gcc or g++.")
    return options


def parse_listing(listing: str) -> list[Option]:
    """From the output of `gcc -Q --help=optimizers`."""
    options = {}
    for flag, values, state in _CHOICE.findall(listing):
        if state in values.split("|"):
            options[flag] = compiler_option(_knob(flag, values.split("|"), state), f"-f{flag}={{value}}")
    for flag, state in _SWITCH.findall(listing):
        if state == "enabled" or flag not in _ASSUMPTIONS:
            knob = _knob(flag, [False, True], state == "enabled")
            options[flag] = compiler_option(knob, true=[f"-f{flag}"], false=[f"-fno-{flag}"])
    return [option for flag, option in sorted(options.items()) if not _matches(flag, _NOT_TUNING)]


def _knob(flag: str, values: Sequence[str | bool], default: str | bool) -> Knob:
    return Knob(f"gcc.{flag}", values, default, help=f"-f{flag}", numerics=_matches(flag, _NUMERICS))


def _matches(flag: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(flag, pattern) for pattern in patterns)
