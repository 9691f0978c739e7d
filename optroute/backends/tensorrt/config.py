"""The kinds of setting on a builder configuration: how each is set, read back and written as Python."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from optroute.backends.tensorrt.library import tensorrt
from optroute.space import Value
from optroute.units import parse_size

UNLIMITED = "default"


@dataclass(frozen=True)
class Setting(ABC):
    member: str
    """Its name in TensorRT's Python API."""

    @abstractmethod
    def exists(self, config: Any) -> bool: ...

    @abstractmethod
    def read(self, config: Any) -> Value: ...

    @abstractmethod
    def write(self, config: Any, value: Value) -> str:
        """Set the value, and give the Python statement that does the same."""

    def default(self, config: Any) -> Value:
        return self.read(config)

    def holds(self, config: Any, value: Value) -> bool:
        return self.read(config) == value

    def further_value(self, text: str) -> Value | None:
        """The value that `text` spells, where the setting takes more than a closed list."""
        return None


class Attribute(Setting):
    def exists(self, config: Any) -> bool:
        return hasattr(config, self.member)

    def read(self, config: Any) -> Value:
        return getattr(config, self.member)

    def write(self, config: Any, value: Value) -> str:
        setattr(config, self.member, value)
        return f"config.{self.member} = {value!r}"


class Count(Attribute):
    def further_value(self, text: str) -> Value | None:
        return int(text) if re.fullmatch("[0-9]{1,9}", text) else None


class TilingLevel(Attribute):
    def read(self, config: Any) -> Value:
        return getattr(config, self.member).name

    def write(self, config: Any, value: Value) -> str:
        setattr(config, self.member, getattr(tensorrt().TilingOptimizationLevel, str(value)))
        return f"config.{self.member} = trt.TilingOptimizationLevel.{value}"


class _Size(Setting):
    """A limit in bytes, whose default depends on the GPU."""

    def default(self, config: Any) -> Value:
        return UNLIMITED

    def holds(self, config: Any, value: Value) -> bool:
        return value == UNLIMITED or self.read(config) == int(parse_size(value))

    def further_value(self, text: str) -> Value | None:
        return text if text != UNLIMITED and parse_size(text) < 2**63 else None


class SizeAttribute(_Size, Attribute):
    def write(self, config: Any, value: Value) -> str:
        return super().write(config, int(parse_size(value)))


class Pool(_Size):
    def exists(self, config: Any) -> bool:
        return hasattr(tensorrt().MemoryPoolType, self.member)

    def read(self, config: Any) -> Value:
        return config.get_memory_pool_limit(getattr(tensorrt().MemoryPoolType, self.member))

    def write(self, config: Any, value: Value) -> str:
        size = int(parse_size(value))
        config.set_memory_pool_limit(getattr(tensorrt().MemoryPoolType, self.member), size)
        return f"config.set_memory_pool_limit(trt.MemoryPoolType.{self.member}, {size})"


class Flag(Setting):
    def exists(self, config: Any) -> bool:
        return hasattr(tensorrt().BuilderFlag, self.member)

    def read(self, config: Any) -> Value:
        return config.get_flag(getattr(tensorrt().BuilderFlag, self.member))

    def write(self, config: Any, value: Value) -> str:
        method = "set_flag" if value else "clear_flag"
        getattr(config, method)(getattr(tensorrt().BuilderFlag, self.member))
        return f"config.{method}(trt.BuilderFlag.{self.member})"


class Preview(Setting):
    def exists(self, config: Any) -> bool:
        return hasattr(tensorrt().PreviewFeature, self.member)

    def read(self, config: Any) -> Value:
        return config.get_preview_feature(getattr(tensorrt().PreviewFeature, self.member))

    def write(self, config: Any, value: Value) -> str:
        config.set_preview_feature(getattr(tensorrt().PreviewFeature, self.member), value)
        return f"config.set_preview_feature(trt.PreviewFeature.{self.member}, {value})"


class TacticSource(Setting):
    def exists(self, config: Any) -> bool:
        return hasattr(tensorrt().TacticSource, self.member)

    def read(self, config: Any) -> Value:
        return bool(config.get_tactic_sources() & self._bit())

    def write(self, config: Any, value: Value) -> str:
        others = config.get_tactic_sources() & ~self._bit()
        config.set_tactic_sources(others | self._bit() if value else others)
        bit = f"(1 << int(trt.TacticSource.{self.member}))"
        return f"config.set_tactic_sources(config.get_tactic_sources() {'| ' if value else '& ~'}{bit})"

    def _bit(self) -> int:
        return 1 << int(getattr(tensorrt().TacticSource, self.member))
