from dataclasses import replace

import pytest

from lanewise._jit import calibration
from lanewise._runtime.vulkan.device import VulkanDevice


@pytest.fixture
def without(vulkan, monkeypatch):
    """Makes the Vulkan device with fewer features, and an `Fma` that rounds twice."""
    monkeypatch.setattr(calibration, "_rounds_once", lambda *args: False)

    def lesser(*features):
        target = replace(vulkan._target, native=vulkan._target.native - {*features})
        return VulkanDevice(vulkan.name, vulkan._shared, target)

    return lesser
