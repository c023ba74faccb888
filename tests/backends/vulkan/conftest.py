from dataclasses import replace

import pytest

from lanewise._backends.vulkan.driver.device import VulkanDevice
from lanewise._jit import calibration


@pytest.fixture
def without(vulkan, monkeypatch):
    """Makes the Vulkan device with fewer features, and an `Fma` that rounds twice."""
    monkeypatch.setattr(calibration, "_rounds_once", lambda *args: False)

    def lesser(*features):
        target = replace(vulkan._target, features=vulkan._target.features - {*features})
        return VulkanDevice(vulkan.name, vulkan._shared, target)

    return lesser
