"""What must stay the same for timings to compare."""

from __future__ import annotations

from optroute.errors import InputError
from optroute.study.storage.folder import StudyFolder

_KNOWN_ONLY_WITH_NVML = ("gpu",)
_LONGEST = 200


def differences(one: dict[str, str], other: dict[str, str]) -> list[str]:
    """An empty value counts as none, so a study outlives the arrival of a family of knobs that it does not use."""
    unknown = {name for name in _KNOWN_ONLY_WITH_NVML if not (one.get(name) and other.get(name))}
    return [name for name in {**one, **other} if one.get(name, "") != other.get(name, "") and name not in unknown]


def check_identity(stored: dict[str, str], current: dict[str, str], folder: StudyFolder) -> None:
    """Refuse to go on with a study whose timings would not compare with new ones."""
    changes = [change_text(name, stored.get(name), current.get(name)) for name in differences(stored, current)]
    if changes:
        raise InputError(
            f"The study in {folder.path} cannot go on, because of a change in {'; '.join(changes)}. "
            f"Start a new study from what it has learnt: give another --study folder and --from {folder.path}"
        )


def change_text(name: str, then: object, now: object) -> str:
    return f"{name} ({_short(then)} then, {_short(now)} now)"


def _short(value: object) -> str:
    text = str(value or "none")
    if len(text) == 64 and text.isalnum():
        return f"hash {text[:12]}"
    return text if len(text) < _LONGEST else f"{text[:_LONGEST]}..."
