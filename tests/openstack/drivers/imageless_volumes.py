"""Cinder's fake driver, which would otherwise copy a boot image to a real block device."""

from typing import Any

from cinder.tests.fake_driver import FakeLoggingVolumeDriver


class Driver(FakeLoggingVolumeDriver):
    def clone_image(self, *_: Any, **__: Any) -> tuple[None, bool]:
        return None, True
