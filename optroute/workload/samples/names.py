"""What the path of a sample file says of its content."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from optroute.errors import InputError
from optroute.text import counted
from optroute.workload.samples.formats import WHOLE_SAMPLES
from optroute.workload.types import Model, TensorSpec

Words = tuple[str, ...]

_SIDE_OF_WORD = {
    **dict.fromkeys(("in", "inp", "input", "inputs", "feed", "feeds"), "input"),
    **dict.fromkeys(("out", "output", "outputs", "result", "results", "pred", "preds", "prediction"), "output"),
    **dict.fromkeys(("gold", "golden", "goldens", "expect", "expected", "ref", "refs", "reference"), "output"),
    **dict.fromkeys(("references", "predictions", "label", "labels", "target", "targets", "gt", "truth"), "output"),
}
_FILLERS = frozenset({"batch", "case", "data", "model", "sample", "samples", "set", "tensor", "test", "val"})


@dataclass(frozen=True)
class Side:
    """A model's inputs or its outputs."""

    word: str
    specs: tuple[TensorSpec, ...]
    others: tuple[TensorSpec, ...]
    """Those of the other side. Their tensors may lie in the same place, and are passed over."""

    @classmethod
    def inputs(cls, model: Model) -> Side:
        return cls("input", model.inputs, model.outputs)

    @classmethod
    def outputs(cls, model: Model) -> Side:
        return cls("output", model.outputs, model.inputs)

    @property
    def names(self) -> list[str]:
        return [spec.name for spec in self.specs]

    @property
    def other_word(self) -> str:
        return "output" if self.word == "input" else "input"

    @property
    def flag(self) -> str:
        return "--inputs" if self.word == "input" else "--references"


@dataclass(frozen=True)
class Naming:
    tensor: str | None
    """The one on this side that the file would hold."""
    sides: frozenset[str]
    """Those that its words point to, as `golden` does to the outputs."""
    rest: Words
    """The other words, which tell one sample from the next."""

    @property
    def is_plain(self) -> bool:
        """Whether it has no word that could change the meaning, as `lidar` does in `lidar_output_3`."""
        return len(self.sides) == 1 and all(word.isdigit() or word in _FILLERS for word in self.rest)


class NameReader:
    def __init__(self, side: Side) -> None:
        self._side = side
        # A number in a file's name is more often the sample's than that of a tensor which is named by a number.
        own = [name for name in side.names if len(side.specs) > 1 or not name.isdigit()]
        others = [spec.name for spec in side.others if not spec.name.isdigit() and spec.name not in own]
        self._tensors = [(_words(name), name) for name in (*own, *others)]

    def read(self, file: Path, root: Path) -> Naming:
        """The folders below `root` count as a part of the name."""
        side, parts = self._side, (*file.parent.relative_to(root).parts, file.stem)
        tensor, rest, sides = None, list[str](), set[str]()
        for part in parts:
            named, words = self._tensors_in(part)
            own = [name for name in named if name in side.names]
            tensor = own[0] if own else tensor
            sides |= {side.word if name in own else side.other_word for name in named}
            sides |= {_SIDE_OF_WORD[word] for word in words if word in _SIDE_OF_WORD}
            rest += [word for word in words if word not in _SIDE_OF_WORD]
        if (numbered := self._position(file, is_named=tensor is not None)) is not None:
            folders = (word for part in parts[:-1] for word in _words(part) if word not in _SIDE_OF_WORD)
            return Naming(side.names[numbered], frozenset({side.word}), tuple(folders))
        if len(side.specs) == 1:
            tensor = side.names[0]
        return Naming(tensor, frozenset(sides), tuple(rest))

    def tensor_of_folder(self, folder: Path) -> str | None:
        """As in `--inputs input_ids/ --inputs mask/`."""
        return next((name for name in self._tensors_in(folder.name)[0] if name in self._side.names), None)

    def _tensors_in(self, part: str) -> tuple[list[str], Words]:
        """The tensors that it names, the longest name first, and its other words."""
        named, words = [], _words(part)
        # Of two names that differ only in case, the one that is spelt alike comes first.
        for spelt, name in sorted(self._tensors, key=lambda pair: (-len(pair[0]), pair[1] not in part)):
            starts = (at for at, word in enumerate(words) if spelt and word == spelt[0])
            if (at := next((at for at in starts if words[at : at + len(spelt)] == spelt), None)) is not None:
                named.append(name)
                words = (*words[:at], *words[at + len(spelt) :])
        return named, words

    def _position(self, file: Path, is_named: bool) -> int | None:
        """That of the tensor in `input_1.npy`, where the number cannot be the sample's."""
        side, words = self._side, _words(file.stem)
        if file.suffix.lower() in WHOLE_SAMPLES:
            return None
        if len(words) != 2 or _SIDE_OF_WORD.get(words[0]) != side.word or not words[1].isdecimal():
            return None
        is_test_data = file.suffix == ".pb" and (len(side.specs) > 1 or file.parent.name.startswith("test_data_set"))
        if not is_test_data and (is_named or len(side.specs) == 1):
            return None
        if int(words[1]) >= len(side.specs):
            raise InputError(
                f"{file} is numbered like {side.word} {int(words[1]) + 1} of a model, and this one has "
                f"{counted(len(side.specs), side.word)}. Put the tensor's name in each file's name, as in "
                f"{'_'.join(_words(side.names[0]))}_0{file.suffix}."
            )
        return int(words[1])


def pattern_of(path: Path | str) -> str:
    """Alike for files that differ only in their numbers."""
    return re.sub(r"\d+", "*", str(path))


def natural_order(paths: Iterable[Path]) -> list[Path]:
    def key(path: Path) -> list[str]:
        return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]

    return sorted(paths, key=key)


def _words(name: str) -> Words:
    """Without the marks between them, since a file's name cannot hold a tensor's slashes."""
    return tuple(re.findall(r"[^\W_]*[^\W\d_]|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))
