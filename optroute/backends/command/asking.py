"""Questions to an installed compiler."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from optroute.errors import InputError

_ANSWER_SECONDS = 120


def ask(argv: Sequence[str], folder: Path) -> str:
    """What the compiler prints, in English."""
    cure = "Set `compiler` under [command] to the one that the build runs."
    try:
        ended = subprocess.run(
            argv,
            cwd=folder,
            env={**os.environ, "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_ANSWER_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"Cannot ask {argv[0]} for its options: {error}. {cure}") from error
    if ended.returncode:
        raise InputError(f"`{' '.join(argv)}` failed: {ended.stderr.strip()[:300]}. {cure}")
    return ended.stdout
