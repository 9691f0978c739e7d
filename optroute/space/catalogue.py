"""TensorRT's catalogue of build-route knobs, and the values that each accepts."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optroute.errors import InputError
from optroute.files import read_text
from optroute.text import suggestion

UNSET = "unset"
"""The default of a knob whose own default cannot be read. A route leaves such a knob out."""

_INTEGER = re.compile(r"-?[0-9]{1,20}")
_NUMBER = re.compile(r"-?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_RANGE = re.compile(r"\[\s*(-?[0-9]{1,20})\s*(?:\.\.\.?|-)\s*(-?[0-9]{1,20})\s*\]")
_WORD = re.compile(r"[^\s\[\]|]+")
_START = re.compile(r'\{\s*"tuner_(version|options)"')
_SWITCHES = (("on", "off"), ("true", "false"))
_AND_SO_ON = "..."


@dataclass(frozen=True)
class Option:
    """One knob of the catalogue. An integer knob's values are ints, and any other's are text."""

    name: str
    """With its dash."""
    domain: str
    default_text: str
    help: str = ""

    @property
    def default(self) -> str | int:
        return int(self.default_text) if self.integers and self.default_text != UNSET else self.default_text

    @property
    def listed(self) -> tuple[str, ...]:
        """The values that the domain spells out. An open domain has others too."""
        if self.domain.lower() in ("bool", "boolean"):
            return next((pair for pair in (*_SWITCHES, ("0", "1")) if self.default_text in pair), ())
        if not self.domain.startswith("[") or _RANGE.fullmatch(self.domain):
            return ()
        items = (item.strip() for item in self.domain.strip("[]").split("|"))
        return tuple(dict.fromkeys(item for item in items if _WORD.fullmatch(item) and _AND_SO_ON not in item))

    @property
    def is_open(self) -> bool:
        return _AND_SO_ON in self.domain or not self.listed

    @property
    def integers(self) -> range | None:
        """The values of an open integer knob. None for any other knob."""
        if not self.is_open or not all(map(_INTEGER.fullmatch, {self.default_text, *self.listed} - {UNSET})):
            return None
        if span := _RANGE.fullmatch(self.domain):
            return range(int(span[1]), int(span[2]) + 1) or None
        if not self.listed and not re.search("int|long|size", self.domain.lower()):
            return None
        limit = 2**63 if "64" in self.domain and not self.listed else 2**31
        if self.listed and not self.domain.lstrip("[ ").startswith(_AND_SO_ON):
            return range(min(map(int, self.listed)), limit)
        return range(0 if self.domain.lower().startswith("u") else -limit, limit)

    def value(self, text: str) -> str | int:
        """The value that `text` spells, if the knob accepts it."""
        if text == self.default_text:
            return self.default
        if integers := self.integers:
            if _INTEGER.fullmatch(text) and int(text) in integers:
                return int(text)
            cure = f"Give a whole number from {integers.start} to {integers[-1]}."
        elif not self.is_open:
            if text in self.listed:
                return text
            cure = f"Choose from {', '.join(self.listed)}."
        elif re.search("float|double", self.domain.lower()):
            if _NUMBER.fullmatch(text):
                return text
            cure = "Give a number."
        elif _WORD.fullmatch(text) and text.isprintable() and text != _AND_SO_ON:
            return text
        else:
            cure = "Give one word."
        raise InputError(f"{self.name} has no value {text[:80]!r}. {cure}")


@dataclass(frozen=True)
class Catalogue:
    version: str
    options: dict[str, Option]

    def __getitem__(self, name: str) -> Option:
        if name not in self.options:
            raise InputError(f"There is no build-route knob {name[:200]!r}. {suggestion(name[:200], self.options)}")
        return self.options[name]

    @classmethod
    def parse(cls, text: str, source: str, strict: bool = True) -> Catalogue:
        """From the JSON of `IBuilderConfig.all_build_routes`. Keys that it does not know are passed over.

        Without `strict`, so is an entry that it cannot use.
        """
        cure = "It should be the JSON that `optroute trtexec --helpBuildRoute` prints."
        try:
            start = _START.search(text)  # trtexec prints lines of its log around it.
            document = json.JSONDecoder().raw_decode(text, start.start())[0] if start else json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{source} is not valid JSON: {error}. {cure}") from error
        entries = document.get("tuner_options") if isinstance(document, dict) else None
        if not isinstance(entries, list):
            raise InputError(f"{source} has no list 'tuner_options'. {cure}")
        options: dict[str, Option] = {}
        for number, entry in enumerate(entries, 1):
            if option := _option(entry):
                options.setdefault(option.name, option)
            elif strict:
                raise InputError(f"Entry {number} of {source} lacks its 'option' or its 'default_value'. {cure}")
        return cls(str(document.get("tuner_version", "")), options)

    @classmethod
    def read(cls, path: Path) -> Catalogue:
        return cls.parse(read_text(path, "catalogue"), f"The catalogue {path}")

    def to_json(self) -> dict[str, Any]:
        entries = [
            {"option": name, "allowed_values": f"{name}={o.domain}", "default_value": o.default_text, "help": o.help}
            for name, o in self.options.items()
        ]
        return {"tuner_version": self.version, "tuner_options": entries}


def _option(entry: Any) -> Option | None:
    if not isinstance(entry, dict) or not isinstance(entry.get("option"), str) or entry.get("default_value") is None:
        return None
    name, default = entry["option"].strip(), entry["default_value"]
    if not name.lstrip("-"):
        return None
    domain = str(entry.get("allowed_values") or "").strip().removeprefix(f"{name}=").strip()
    return Option(
        name if name.startswith("-") else f"-{name}",
        domain,
        default.strip() if isinstance(default, str) else json.dumps(default),
        str(entry.get("help") or ""),
    )
