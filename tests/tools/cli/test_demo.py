import sys

import pytest
from tools.cli.runners import runners

import lanewise as lw
from lanewise._tools.cli import main

demo, _ = runners("demo")
devices, _ = runners("devices")


def test_the_demo_checks_and_explains_its_results(device):
    output = demo("--size", "333", "--device", device.name)
    assert output.count("agrees") == 3
    assert "^ row" in output and "1056 row-major, 64 swizzled" in output


def test_devices_lists_what_is_there_and_why_the_rest_is_not():
    names, output = [device.name for device in lw.devices()], devices()
    assert all(name in output for name in names)
    assert ("cuda is not available: " in output) == ("cuda:0" not in names)


def test_an_error_is_a_message_and_not_a_traceback(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["lanewise", "demo", "--device", "abacus"])
    with pytest.raises(SystemExit) as stopped:
        main()
    assert stopped.value.code == 2
    assert capsys.readouterr().err.startswith("error: there is no device 'abacus'")
