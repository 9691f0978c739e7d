"""Arguments in, progress and tables out."""

import time

STARTED = time.monotonic()
"""The budget counts from here, so that slow imports are charged too."""
