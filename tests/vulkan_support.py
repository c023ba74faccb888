"""Fixtures for Vulkan, and a check after every test that the validation layer said nothing.

Import this before anything looks for devices: the layer reads its settings once.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import unavailable

import lanewise as lw

_folder = tempfile.TemporaryDirectory(prefix="lanewise-vulkan-", ignore_cleanup_errors=True)
LOG = Path(_folder.name, "validation.log")

os.environ["VK_KHRONOS_VALIDATION_LOG_FILENAME"] = str(LOG)
os.environ["VK_KHRONOS_VALIDATION_REPORT_FLAGS"] = "error,warn"
os.environ["VK_KHRONOS_VALIDATION_VALIDATE_SYNC"] = "true"
os.environ["VK_KHRONOS_VALIDATION_CHECK_SHADERS_CACHING"] = "false"
lw.devices()
del os.environ["VK_KHRONOS_VALIDATION_LOG_FILENAME"]  # a child process would overwrite it
_bytes_read = 0


def new_validation_messages():
    global _bytes_read
    text = LOG.read_bytes()[_bytes_read:] if LOG.exists() else b""
    _bytes_read += len(text)
    return text.decode(errors="replace").strip()


def spirv_tool(name, *options, input):
    if shutil.which(name) is None:
        unavailable(f"{name} is not installed")
    done = subprocess.run([name, *options, "-"], input=input, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def validate(compiled):
    spirv_tool("spirv-val", "--target-env", "vulkan1.3", input=compiled.binary)


@pytest.fixture(autouse=True)
def validation_layer_is_silent():
    """The layer also runs the checks of `spirv-val` on each module that is loaded."""
    yield
    messages = new_validation_messages()
    assert not messages, messages


@pytest.fixture
def vulkan():
    try:
        return lw.device("vulkan")
    except lw.DeviceError as error:
        reason = str(error)
    unavailable(reason)
