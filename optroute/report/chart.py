"""A Matplotlib figure that shows in a notebook and goes into a page. Only `canvas` imports this, when it draws."""

from __future__ import annotations

import io
import re
import warnings

import matplotlib
from matplotlib.figure import Figure

_SVG = {"svg.fonttype": "none", "svg.hashsalt": "optroute"}
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
# Text is laid out in DejaVu Sans, which is wider than any of these, so nothing overlaps.
_FONTS = 'font-family="Inter, system-ui, Helvetica, Arial, sans-serif"'


class Chart(Figure):
    """It needs neither pyplot nor a screen."""

    absent = ""
    """Why there was nothing to draw, if so."""

    def svg(self) -> str:
        file = io.StringIO()
        with matplotlib.rc_context(_SVG), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser draws the text, with its own fonts.
            self.savefig(file, format="svg", dpi=180, metadata=_NO_METADATA)
        text = file.getvalue()
        text = re.sub(r"<[^>]+>", lambda tag: _compact(tag[0]), text[text.index("<svg") :])
        return re.sub(r">\s+<", "><", text).replace("<svg ", f"<svg {_FONTS} ", 1)

    _repr_svg_ = svg


def _compact(tag: str) -> str:
    """Several charts share a page, so the groups' ids, which repeat, must go."""
    tag = re.sub(r'^<g id="[^"]*"', "<g", " ".join(tag.split()))
    tag = re.sub(r"font-family: [^;\"]*;? ?", "", tag)
    tag = re.sub(r"font: ([^;\"]*px) [^;\"]*", r"font-size: \1", tag)
    return tag if tag.startswith("<image") else re.sub(r"(?<=\d\.\d\d)\d{3,4}\b", "", tag)
