"""Where a study runs."""

from __future__ import annotations

from optroute.api.settings.fields import Section, Words, option


class DeviceSettings(Section):
    table = "study"
    title = "Devices"

    devices: Words = option([], "The GPUs to use, counted within CUDA_VISIBLE_DEVICES. Otherwise the first.", "0,1")
