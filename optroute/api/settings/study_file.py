"""Settings from a TOML file."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from optroute.api.settings import SECTIONS, Settings
from optroute.errors import InputError
from optroute.files import read_text
from optroute.text import suggestion

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def read_study_file(path: Path) -> Settings:
    try:
        document = tomllib.loads(read_text(path, "study file"))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}. Correct it there.") from error
    if ("model" in document) == ("command" in document):
        raise InputError(f"{path} needs one [model] table or one [command] table. Give exactly one of them.")
    given: dict[str, Any] = {"study_file": path.absolute()}
    places: dict[str, str] = {}
    tables = _tables()
    for table, content in document.items():
        if table not in tables:
            raise InputError(f"{path} has an unknown table or key {table!r}. {suggestion(table, tables)}")
        if not isinstance(content, dict):
            raise InputError(f"{table!r} in {path} must be a table. Write [{table}] on a line of its own.")
        if not (keys := tables[table]):
            given[table], places[table] = content, table
            continue
        for key, value in content.items():
            if key not in keys:
                home = next((f"It belongs in [{other}]." for other, known in tables.items() if key in known), None)
                raise InputError(f"{path} has an unknown key {key!r} in [{table}]. {home or suggestion(key, keys)}")
            given[keys[key]], places[keys[key]] = value, f"{table}.{key}"
    if "model" in document and "model" not in given:
        raise InputError(f'{path} names no model. Add path = "model.onnx" under [model].')
    return Settings.read(given, path.absolute().parent, lambda field: f"In {path}, {places[field]}")


def _tables() -> dict[str, dict[str, str]]:
    """The field of each key of each table. A table with no keys here is one field as a whole."""
    tables: dict[str, dict[str, str]] = {}
    for section in SECTIONS:
        if not section.table:
            tables |= {field: {} for field in section.model_fields}
        else:
            tables.setdefault(section.table, {}).update(
                {field: field for field in section.model_fields}, **section.keys
            )
    return tables
