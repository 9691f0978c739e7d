"""A command's help as plain text: examples, the common options, and then the rest in groups."""

from __future__ import annotations

import shutil
from typing import Any

from typer.core import TyperCommand, TyperGroup

_WIDEST = 120
_FIRST_COLUMN = 28
EXAMPLES = {
    "tune": {
        "The fastest FP16 engine that half an hour can find:": (
            "optroute tune model.onnx --study out --budget 30m --inputs samples/ --precision fp16"
        ),
        "INT8 wherever it is faster, for at most one point of accuracy:": (
            "optroute tune model.onnx --study out --budget 1h --inputs samples/ --mixed-precision int8 --max-drop 1%"
        ),
        "Tune a new checkpoint, starting from the last result:": (
            "optroute tune new.onnx --study new --budget 10m --from out"
        ),
    },
}
COMMON_OPTIONS = {
    "tune": ("--study", "--budget", "--inputs", "--precision", "--mixed-precision", "--max-drop", "--dry-run"),
}


class _PlainHelp:
    """Typer's boxes take twice the lines, and its marks of type, such as `<bool>`, read as things to be typed."""

    def get_help_option_names(self, ctx: Any) -> list[str]:
        return ["-h", "--help"]

    def format_help(self: Any, ctx: Any, formatter: Any) -> None:
        formatter.width = min(shutil.get_terminal_size((_WIDEST, 0)).columns, _WIDEST)
        formatter.write_usage(ctx.command_path, usage(self, ctx))
        formatter.write_paragraph()
        formatter.write_text(self.help)
        if self.name in EXAMPLES:
            with formatter.section("Examples"):
                for purpose, example in EXAMPLES[self.name].items():
                    formatter.write(f"  {purpose}\n    {example}\n")
        for title, rows in self.sections(ctx).items():
            with formatter.section(title):
                formatter.write_dl(rows, col_max=_FIRST_COLUMN)
        if self.epilog:
            formatter.write_paragraph()
            formatter.write_text(self.epilog)


class Command(_PlainHelp, TyperCommand):
    def sections(self, ctx: Any) -> dict[str, list[tuple[str, str]]]:
        options = {option.opts[0]: option for option in options_of(self, ctx)}
        common = [options.pop(flag) for flag in COMMON_OPTIONS.get(self.name or "", ()) if flag in options]
        groups = {"Common options": common}
        for option in sorted(options.values(), key=lambda option: bool(common) and not option.rich_help_panel):
            groups.setdefault(option.rich_help_panel or ("Other" if common else "Options"), []).append(option)
        return {title: _rows(group) for title, group in groups.items() if group}


class Group(_PlainHelp, TyperGroup):
    def sections(self, ctx: Any) -> dict[str, list[tuple[str, str]]]:
        commands = [(name, command.help or "") for name, command in self.commands.items()]
        return {"Commands": commands, "Options": _rows(options_of(self, ctx))}


def usage(command: Any, ctx: Any) -> str:
    return " ".join(command.collect_usage_pieces(ctx)).replace("{", "").replace("}", "")


def options_of(command: Any, ctx: Any) -> list[Any]:
    return [option for option in command.get_params(ctx) if option.param_type_name == "option" and not option.hidden]


def spelling(option: Any) -> str:
    names = ", ".join([*option.opts, *option.secondary_opts])
    return names if option.is_flag else f"{names} {option.metavar}"


def _rows(options: list[Any]) -> list[tuple[str, str]]:
    return [(spelling(option), option.help or "") for option in options]
