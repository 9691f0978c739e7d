"""Where a study runs."""

from __future__ import annotations

import re
from typing import Annotated

from pydantic import AfterValidator

from optroute.errors import InputError
from optroute.settings.fields import Section, Words, option


def _cluster(address: str) -> str:
    """Empty for none."""
    if not re.fullmatch(r"|none|auto|(ray://)?([\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}", address):
        raise InputError(f"{address!r} is not the address of a Ray cluster. Give HOST:PORT, auto or none.")
    return "" if address == "none" else address


class DeviceSettings(Section):
    table = "study"
    title = "Devices"

    devices: Words = option([], "The GPUs to use, counted within CUDA_VISIBLE_DEVICES. Otherwise the first.", "0,1")
    ray: Annotated[str, AfterValidator(_cluster)] = option(
        "", "Run trials on this Ray cluster: HOST:PORT, auto, or none to leave it.", "ADDRESS"
    )
