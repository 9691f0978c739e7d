import sys
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from optroute.cli.streams import output_is_unread
from optroute.errors import InputError
from optroute.space import Space, sweep
from optroute.space.catalogue import Catalogue
from optroute.space.expression import Expression, route_text
from optroute.text import printable

_SWEEPS = {"fast": (sweep.fast_keys, sweep.fast_count), "full": (sweep.full_keys, sweep.full_count)}
_MOST_LISTED = 1_000_000
_GLIMPSE = 100


def command(
    catalogue: Annotated[
        Path, typer.Option(metavar="FILE.json", help="As `optroute trtexec --helpBuildRoute` prints it.")
    ],
    expression: Annotated[str | None, typer.Option(metavar="TEXT", help="Such as '-a=[0|1] -b=on'.")] = None,
    expression_file: Annotated[Path | None, typer.Option(metavar="FILE", help="The expression, from a file.")] = None,
    search: Annotated[str, typer.Option(metavar="fast|full", help="The sweep.")] = "fast",
    count: Annotated[bool, typer.Option("--count", help="Print only the number of routes.")] = False,
    limit: Annotated[int | None, typer.Option(metavar="N", min=1, help="Print only the first N.")] = None,
) -> None:
    """List the routes of a sweep in trtexec's order, one a line. TensorRT is not needed."""
    if search not in _SWEEPS:
        raise InputError(f"--search is {search!r}. Give fast or full: the routes of other samplers depend on timings.")
    if expression is not None and expression_file is None:
        parsed = Expression.parse(expression)
    elif expression is None and expression_file is not None:
        parsed = Expression.read(expression_file)
    else:
        raise InputError("Give either --expression=TEXT or --expression-file FILE.")
    space = Space(parsed.knobs(Catalogue.read(catalogue)))
    keys, counter = _SWEEPS[search]
    total = Decimal(counter(space))  # Python refuses to print an int of over 4,300 digits.
    if count:
        print(total)
        return
    is_endless = limit is None and total > _MOST_LISTED
    for key in islice(keys(space), _GLIMPSE if is_endless else min(limit or sys.maxsize, sys.maxsize)):
        print(printable(route_text(space.decode(key))))
        if output_is_unread():
            return
    if is_endless:
        raise InputError(f"The sweep has {total} routes, so only {_GLIMPSE} were listed. Give --count or --limit N.")
