import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import lanewise as lw
from lanewise._tools.cli import _supervisor, app, main

SCRIPT = """\
import sys
import numpy as np
import lanewise as lw
from lanewise import block, subgroup

@lw.kernel
def reverse(a, safe: lw.Const[bool]):
    tile, t = lw.shared(256, a.dtype, "row_major"), block.thread_id()
    tile[2 * t] = a[t]
    if safe:
        block.sync()
    a[t] = tile[2 * (127 - t)]

a = np.arange(128, dtype="i4")
"""
STORE, LOAD = 9, 12


@pytest.fixture
def script(tmp_path):
    def write(ending):
        path = tmp_path / "script.py"
        path.write_text(SCRIPT + ending)
        return str(path)

    return write


def check(*arguments):
    return CliRunner().invoke(app, ["check", *arguments])


def test_a_clean_script_runs_unchanged(script, tmp_path):
    (tmp_path / "its_neighbour.py").write_text("GREETING = 'hello'")
    ending = (
        "from its_neighbour import GREETING\nreverse[1, 128](a, True)\n"
        "print(GREETING, __name__, a[0], sys.argv[1:])"
    )
    command = ["check", script(ending), "--size", "3", "-v", "x", "--", "--json"]
    done = subprocess.run(
        [sys.executable, "-m", "lanewise", *command], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("hello __main__ 127 ['--size', '3', '-v', 'x', '--json']\n")
    assert done.stdout.endswith("Checked 1 launch of 1 kernel: no findings.\n")


def command(*arguments, folder=None):
    line = [sys.executable, "-m", "lanewise", *arguments]
    return subprocess.run(line, capture_output=True, text=True, cwd=folder)


def test_a_script_keeps_options_that_resemble_ours(script):
    its_own = ["-t", "80", "--arch", "resnet50", "-m", "fast", "-h", "-batch", "-threads=2"]
    result = check(script("print(sys.argv[1:])"), *its_own, "--max-steps", "9")
    assert result.stdout.startswith(f"{its_own}\n")


def test_a_module_such_as_pytest(tmp_path):
    tests = "def test_safe(): reverse[1, 128](a, True)\ndef test_racy(): reverse[1, 128](a, False)"
    (tmp_path / "test_it.py").write_text(SCRIPT + tests)
    done = command("check", "-t", "H100", "-m", "pytest", "-q", "-m", "not slow", folder=tmp_path)
    assert done.returncode == 1 and "2 passed" in done.stdout
    assert done.stdout.endswith("Checked 2 launches of 1 kernel: 1 finding.\n")


def test_a_module_of_the_current_folder(script, tmp_path, monkeypatch):
    script("reverse[1, 128](a, True)\nprint(__name__, sys.argv[1:])")
    monkeypatch.chdir(tmp_path)
    result = check("-m", "script", "-x")
    assert result.exit_code == 0 and result.stdout.startswith("__main__ ['-x']\n")
    result = check("-m", "no_such_module")
    assert (
        result.exit_code == 2 and result.stderr == "ImportError: No module named no_such_module\n"
    )


@pytest.mark.parametrize(
    "name", ["", "check", "swizzle", "banks", "bench", "demo", "devices", "cache", "cache info"]
)
@pytest.mark.parametrize("flag", ["-h", "--help"])
def test_every_command_has_help(name, flag):
    result = CliRunner().invoke(app, [*name.split(), flag], catch_exceptions=False)
    assert result.exit_code == 0 and "Usage:" in result.output


@pytest.mark.parametrize(
    ("options", "told"),
    [
        (["--target", "sm_9"], "unknown target"),
        (["--subgroup-size", "7"], "no subgroup size 7"),
        (["--targt", "sm_90"], "No such option"),
        (["--max-steps", "0"], "max-steps"),
    ],
)
def test_a_usage_error_does_not_exit_like_a_finding(script, options, told, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["lanewise", "check", *options, script("print('ran')")])
    with pytest.raises(SystemExit) as stopped:
        main()
    printed = capsys.readouterr()
    assert stopped.value.code == 2 and told in printed.err and "ran" not in printed.out


def test_a_finding_fails_the_command(script):
    result = check(script("reverse[1, 128](a, False)"))
    assert result.exit_code == 1
    assert f"line {STORE}, in reverse" in result.stdout and f"line {LOAD}," in result.stdout


def test_json_sums_the_launches_and_keeps_stdout_clean(script):
    result = check(
        "--json", script("print('noise')\nfor k in range(3): reverse[1, 128](a, k == 1)")
    )
    document = json.loads(result.stdout)
    (report,) = document["reports"]
    (finding,) = report["findings"]
    assert (result.exit_code, document["ok"], "noise" in result.stderr) == (1, False, True)
    assert (report["kernel"], report["launches"], report["threads"]) == ("reverse", 3, 384)
    assert (finding["kind"], finding["lines"], finding["count"]) == ("race", [STORE, LOAD], 256)
    costs = [(x["line"], x["op"], x["wavefronts"], x["ideal"]) for x in report["shared_accesses"]]
    assert costs == [(STORE, "store", 24, 12), (LOAD, "load", 24, 12)]
    assert [x["array"] for x in report["global_accesses"]] == ["a", "a"]


def test_arithmetic_in_f64_is_in_the_json_and_on_the_page(script, tmp_path):
    ending = (
        "@lw.kernel\ndef scale(x):\n    x[0] = lw.f64(x[0]) * 0.1\nscale[1, 1](np.ones(1, 'f4'))"
    )
    page = tmp_path / "page.html"
    (report,) = json.loads(check("--json", "--html", str(page), script(ending)).stdout)["reports"]
    assert [cost["line"] for cost in report["f64_arithmetic"]] == [SCRIPT.count("\n") + 3]
    assert page.read_text("utf-8").count("f64 is slow") == 1


def test_a_script_written_for_a_gpu_needs_none(script):
    ending = (
        "b = lw.to_device(a, 'cuda')\nreverse.on('cuda')[1, 128](b, True)\nlw.synchronize('cuda')"
    )
    result = check(script(ending + "\nprint(b.numpy()[0])"))
    assert (result.exit_code, result.stdout[:4]) == (0, "127\n")


@pytest.mark.parametrize(
    ("options", "device", "expected"),
    [
        ([], "'cpu'", ("sm_90", 32)),
        ([], "lw.device('cpu', subgroup_size=8)", ("cpu", 8)),
        (["--target", "sm_75"], "'cpu'", ("sm_75", 32)),
        (["--target", "A100"], "'cpu'", ("sm_80", 32)),
        (["--arch", "sm_80"], "'cpu'", ("sm_80", 32)),
        (["--arch=MI300X"], "'cpu'", ("gfx942", 64)),
        (["-t", "RTX 4090"], "'cpu'", ("sm_89", 32)),
        (["--target", "cpu", "--subgroup-size", "64"], "'cpu'", ("cpu", 64)),
    ],
)
@pytest.mark.parametrize("options_first", [True, False])
def test_the_target(script, options, device, expected, options_first):
    ending = f"reverse.on({device})[1, 128](a, True)\nprint(subgroup.group_size({device}))"
    arguments = [*options, script(ending)] if options_first else [script(ending), *options]
    result = check(*arguments, "--json")
    (report,) = json.loads(result.stdout)["reports"]
    assert (report["target"], report["subgroup_size"]) == expected
    assert result.stderr.split()[-1] == str(expected[1])
    assert lw.device("cpu").subgroup_size == 32


@pytest.mark.parametrize(
    ("ending", "status", "told"),
    [
        ("sys.exit(7)", 7, ""),
        ("sys.exit()", 0, ""),
        ("sys.exit('gave up')", 2, "gave up"),
        ("1 / 0", 2, "ZeroDivisionError"),
        ("reverse[1, 128](a)", 2, "cannot be launched so"),
        ("reverse[1, 128](a, False); sys.exit(0)", 1, ""),
    ],
)
def test_a_script_that_stops_is_still_reported(script, ending, status, told):
    result = check(script(f"reverse[1, 128](a, True)\n{ending}"))
    assert result.exit_code == status
    assert "`reverse` for sm_90" in result.stdout
    assert told in result.stderr and "runpy" not in result.stderr


def test_a_script_with_a_syntax_error(script):
    result = check(script("def ("))
    assert result.exit_code == 2 and "SyntaxError" in result.stderr
    assert "nothing was checked" in result.stdout


def test_an_endless_loop(script):
    ending = "@lw.kernel\ndef spin(a):\n    while a[0] >= 0: a[0] += 1\nspin[1, 1](a)"
    result = check(script(ending), "--max-steps", "50")
    assert result.exit_code == 2 and "while a[0] >= 0" in result.stderr


def test_a_long_check_shows_progress(script, monkeypatch):
    monkeypatch.setattr(_supervisor, "_QUIET", 0)
    result = check(script("reverse[1, 128](a, True)"))
    assert "checking `reverse`, launch 1: 1 of 1 blocks" in result.stderr


def test_bad_options_are_refused_before_the_script_runs(script, tmp_path):
    path = script("print('ran')")
    for options in (["--html", str(tmp_path / "no" / "page.html")], ["--html", path]):
        result = check(path, *options)
        assert result.exit_code == 2 and "ran" not in result.stdout
    assert "unknown target" in str(check(path, "--target", "sm_9").exception)
    assert check(str(tmp_path / "missing.py")).exit_code == 2
