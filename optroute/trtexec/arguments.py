"""From the words that someone typed to the flags that are honoured, with notes on all the others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from optroute.errors import InputError
from optroute.text import suggestion
from optroute.trtexec.flags import DEFAULTS, FLAGS, IGNORED, PRECISION_FLAGS, REFUSED, TRANSLATED

TAKES_VALUE = {flag.rstrip("="): flag.endswith("=") for flags in FLAGS.values() for flag in flags.split()}
_MAY_BE_EMPTY = ("--tuningCacheFile", "--setBuildRoute", "--helpBuildRoute")
_MOST_ARGUMENTS = 10_000


def read_arguments(arguments: Sequence[str]) -> tuple[list[tuple[str, str]], list[str]]:
    """Each honoured flag with its value, and the notes. All flags that are refused are named in one error."""
    if len(arguments) > _MOST_ARGUMENTS:
        raise InputError(f"{len(arguments):,} arguments are over the limit of {_MOST_ARGUMENTS:,}. Give fewer.")
    flags: list[tuple[str, str]] = []
    translated: list[tuple[str, str]] = []
    notes: list[str] = []
    ignored, refused = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    for argument in filter(str.strip, arguments):  # An empty variable in a script leaves an empty argument.
        flag = argument.partition("=")[0]
        if flag in IGNORED or argument in DEFAULTS:
            ignored[IGNORED.get(flag, IGNORED["--explicitBatch"])].append(flag)
        elif flag in (*PRECISION_FLAGS, "--best", "--int4") and "--stronglyTyped" in arguments:
            ignored["--stronglyTyped keeps the model's own types, as it does in trtexec"].append(flag)
        elif flag in REFUSED:
            refused[REFUSED[flag]].append(flag)
        elif flag in TRANSLATED:
            spelling, remark = TRANSLATED[flag]
            modern = spelling.format(_flag_and_value(argument)[1])
            translated.append(_flag_and_value(modern))
            notes.append(f"{argument} is read as {modern}.{remark}")
        else:
            flags.append(_flag_and_value(argument))
    if refused:
        raise InputError("\n".join(f"{_subject(names)} not supported. {cure}" for cure, names in refused.items()))
    # The last value counts, so a modern spelling wins over an old one.
    return translated + flags, [*notes, *(f"{_subject(names)} ignored: {reason}." for reason, names in ignored.items())]


def _subject(flags: list[str]) -> str:
    *others, last = dict.fromkeys(flags)
    return f"{', '.join(others)} and {last} are" if others else f"{last} is"


def _flag_and_value(argument: str) -> tuple[str, str]:
    flag, sign, value = argument.partition("=")
    if flag.startswith(("\N{EN DASH}", "\N{EM DASH}")):
        raise InputError(f"{argument!r} starts with a long dash, as text from a web page can. Type two hyphens.")
    if f"-{flag}" in TAKES_VALUE:
        raise InputError(f"{flag} starts with one hyphen. Write -{flag}.")
    if not flag.startswith("--") or "\0" in argument:
        raise InputError(
            f"{argument!r} is not a flag of the form --name=value. Put quotes around a value that holds spaces."
        )
    if flag not in TAKES_VALUE:
        nearest = suggestion(flag, (*TAKES_VALUE, *IGNORED, *REFUSED))
        hint = f"{nearest} " * nearest.endswith("?") + "If it only changes what trtexec prints, leave it out."
        raise InputError(f"optroute does not know the flag {flag}. {hint} `optroute trtexec --help` lists its flags.")
    if TAKES_VALUE[flag] and not (value.strip() or (sign and flag in _MAY_BE_EMPTY)):
        raise InputError(f"{flag} needs a value. Write it like {flag}=VALUE, with no space.")
    if sign and not TAKES_VALUE[flag] and flag not in _MAY_BE_EMPTY:
        raise InputError(f"{flag} takes no value. Write it alone.")
    return flag, value
