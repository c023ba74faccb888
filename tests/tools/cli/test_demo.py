import subprocess
import sys

import lanewise as lw


def lanewise(*args):
    return subprocess.run([sys.executable, "-m", "lanewise", *args], capture_output=True, text=True)


def test_the_demo_checks_and_explains_its_results(device):
    done = lanewise("demo", "--size", "333", "--device", device.name)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("agrees") == 3
    assert "^ row" in done.stdout and "1056 row-major, 64 swizzled" in done.stdout


def test_devices_lists_what_is_there_and_why_the_rest_is_not():
    names, output = [device.name for device in lw.devices()], lanewise("devices").stdout
    assert all(name in output for name in names)
    assert ("cuda is not available: " in output) == ("cuda:0" not in names)


def test_an_error_is_a_message_and_not_a_traceback():
    done = lanewise("demo", "--device", "abacus")
    assert done.returncode == 2
    assert done.stderr.startswith("error: there is no device 'abacus'")
