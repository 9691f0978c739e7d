"""Flags from the declared settings."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container, Iterable
from functools import wraps
from typing import Annotated, Any

import typer
from pydantic.fields import FieldInfo

from optroute.settings import flag_of
from optroute.settings.fields import Section
from optroute.units import parse_duration


def with_settings(
    sections: Iterable[type[Section]], shown: Container[str] | None = None
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command a flag for each setting of the sections. It gets those that were typed as `settings`.

    With `shown`, its help lists only the settings of those names.
    """
    flags = [
        _flag(name, field, section.title, hidden=shown is not None and name not in shown)
        for section in sections
        for name, field in section.model_fields.items()
        if field.json_schema_extra
    ]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def run(**options: Any) -> None:
            typed = {flag.name: options.pop(flag.name) for flag in flags}
            command(**options, settings={name: value for name, value in typed.items() if value not in (None, [])})

        own = [p for p in inspect.signature(command, eval_str=True).parameters.values() if p.name != "settings"]
        parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*own, *flags)]
        vars(run).update(__signature__=inspect.Signature(parameters))
        vars(run).pop("__wrapped__")
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _flag(name: str, field: FieldInfo, panel: str, hidden: bool) -> inspect.Parameter:
    assert isinstance(field.json_schema_extra, dict)
    metavar, repeats = field.json_schema_extra["metavar"], isinstance(field.default, list | dict)
    kind: Any = bool if metavar is None else list[str] if repeats else str
    spelling = flag_of(name) if metavar else f"{flag_of(name)}/{flag_of('no_' + name)}"
    default = "" if repeats or field.default in (None, "") else f" Default: {_default_text(field, str(metavar))}."
    option = typer.Option(
        spelling,
        help=f"{field.description}{default}",
        metavar=str(metavar) if metavar else None,
        rich_help_panel=panel,
        show_default=False,
        hidden=hidden,
    )
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )


def _default_text(field: FieldInfo, example: str) -> str:
    """As it would be typed."""
    if isinstance(field.default, bool):
        return "on" if field.default else "off"
    if any(getattr(step, "func", None) is parse_duration for step in field.metadata):
        return f"{1000 * field.default:g}ms"
    return f"{field.default:.0%}" if example.endswith("%") else str(field.default)
