"""Arguments that several commands take."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

StudyPath = Annotated[Path, typer.Argument(metavar="DIR", help="The study's folder.", show_default=False)]
MovedModel = Annotated[Path | None, typer.Option("--model", metavar="FILE", help="The model, if it has moved.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
