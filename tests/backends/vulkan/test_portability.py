"""Drivers that run on another API, as MoltenVK does on Metal."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from lanewise._backends.vulkan.driver import hardware

SUBSET = "VK_KHR_portability_subset"


def test_a_portability_driver_is_listed(vulkan, tmp_path):
    """The loader learns that a driver is one from its manifest."""
    original = Path(os.environ.get("VK_DRIVER_FILES", ""))
    if not original.is_file():
        pytest.skip("VK_DRIVER_FILES names no single manifest")
    manifest = json.loads(original.read_text()) | {"file_format_version": "1.0.1"}
    manifest["ICD"]["is_portability_driver"] = True
    (tmp_path / "driver.json").write_text(json.dumps(manifest))
    done = subprocess.run(
        [sys.executable, "-c", "import lanewise; print(lanewise.device('vulkan').description)"],
        env=os.environ | {"VK_DRIVER_FILES": str(tmp_path / "driver.json")},
        capture_output=True,
        text=True,
    )
    assert done.stdout.strip() == vulkan.description, done.stderr


def test_a_device_is_opened_with_its_portability_subset(vulkan, monkeypatch):
    real, listed = vulkan._shared.hardware, hardware.extensions
    assert (SUBSET in real.extensions) == (SUBSET in real._offered)
    monkeypatch.setattr(hardware, "extensions", lambda *args: {SUBSET, *listed(*args)})
    assert SUBSET in hardware.Hardware(real.handle).extensions
