"""Knobs, routes and the spaces that they make."""

from optroute.space.knob import Knob, Value
from optroute.space.space import Key, Route, Space

__all__ = ["Key", "Knob", "Route", "Space", "Value"]
