"""One module for each command, named after it. Each has a function `command`, and may have Typer's `OPTIONS` for it."""
