"""Settings from a TOML file."""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import Any

from optroute.errors import InputError
from optroute.files import absolute, read_text
from optroute.settings import SECTIONS, Settings
from optroute.settings.fields import key_of
from optroute.text import suggestion

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


_MAX_BYTES = 2 * 2**20
_ENDLESS_KEY = re.compile(r"""^[ \t\[]*(?:[\w"'-]+[ \t]*\.[ \t]*){50}""", re.MULTILINE)  # Quadratic for the parser.
_MEANT = {"model": "path", "function": "accuracy_function", "outputs": "tolerance"}
"""Likely mistakes that look too little like their key for it to be suggested."""
_MISTAKES = (
    ("^version https://git-lfs", "This is a Git LFS pointer. Fetch the file with `git lfs pull`."),
    ("[\u201c\u201d\u2018\u2019]", "Use straight quotes, not curly ones."),
    ("[\u00a0\u200b\ufeff]", "It has an invisible character, such as a no-break space. Type the line again."),
    (r'"[^"]*\\', "A backslash is special in double quotes. Use forward slashes, or single quotes."),
    (r"=\s*(True|False)\b", "Write true and false in lower case."),
    (r"""=[\s\[]*[^\s\["'{]*[A-Za-z/]""", 'Put text in quotes, as in budget = "90m" or shapes = "8x128".'),
    (r"^\s*[\w-]+\s*:", "Write key = value, with an equals sign."),
)


def read_study_file(path: Path) -> Settings:
    document = _parse(path)
    given: dict[str, Any] = {"study_file": absolute(path)}
    places: dict[str, str] = {}
    tables = _tables()
    for table, content in document.items():
        if table not in tables:
            cure = _home(table, tables) or suggestion(table, tables)
            raise InputError(f"{path} has an unknown table or key {table!r}. {cure}")
        if not isinstance(content, dict):
            raise InputError(f"{table!r} in {path} must be a table. Write [{table}] on a line of its own.")
        if not (keys := tables[table]):
            given[table], places[table] = content, table
            continue
        for key, value in content.items():
            if key not in keys:
                cure = _home(key, tables) or suggestion(_MEANT.get(key) or key, keys)
                raise InputError(f"{path} has an unknown key {key!r} in [{table}]. {cure}")
            given[keys[key]], places[keys[key]] = value, f"{table}.{key}"
    if ("model" in document) == ("command" in document):
        raise InputError(f"{path} needs one [model] table or one [command] table. Give exactly one of them.")
    if "model" in document and "model" not in given:
        raise InputError(f'{path} names no model. Add path = "model.onnx" under [model].')
    return Settings.read(given, absolute(path).parent, lambda field: f"In {path}, {places[field]}")


def _parse(path: Path) -> dict[str, Any]:
    text = read_text(path, "study file", _MAX_BYTES)
    if _ENDLESS_KEY.search(text):
        raise InputError(f"{path} has a key nested over 50 deep. Check that it is the right file.")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
        cure = next((cure for mistake, cure in _MISTAKES if re.search(mistake, line[:1000])), "Correct it there.")
        raise InputError(f"{path} is not valid TOML: {error}.\n  {line.strip()[:120]}\n{cure}") from error


def _home(key: str, tables: dict[str, dict[str, str]]) -> str | None:
    return next((f"It belongs in [{table}]." for table, keys in tables.items() if key in keys), None)


def _tables() -> dict[str, dict[str, str]]:
    """The field of each key of each table. A table with no keys here is one field as a whole."""
    tables: dict[str, dict[str, str]] = {}
    for section in SECTIONS:
        if not section.table:
            tables |= {field: {} for field in section.model_fields}
        else:
            tables.setdefault(section.table, {}).update({key_of(field): field for field in section.model_fields})
    return tables
