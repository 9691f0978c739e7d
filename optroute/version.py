"""The release, in a module that any layer may import."""

VERSION = "0.2.0"
