import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from ops_support import on
from support import needs
from typer.testing import CliRunner

import lanewise as lw
from lanewise import ops
from lanewise._tools.bench import measure
from lanewise._tools.bench.results import JobResult, Results, Timing
from lanewise._tools.cli import app

TINY = "--device", "cpu", "--size", "10"


def bench(*args):
    return CliRunner().invoke(app, ["bench", *map(str, args)], catch_exceptions=False)


def cells(markdown):
    lines = [line for line in markdown.splitlines() if line.startswith("| ")]
    headings, _, *rows = ([cell.strip() for cell in line[1:-1].split("|")] for line in lines)
    return {row[0]: dict(zip(headings, row, strict=True)) for row in rows}


def test_jobs_are_checked_timed_saved_and_drawn(tmp_path):
    needs("matplotlib")
    saved, picture = tmp_path / "figures.json", tmp_path / "plot.svg"
    jobs = "sum", "scan f32, 8 rows", "compact", "top 8 f32, 1 row of 256"
    options = "--peers", "numpy,CUB", "--markdown", "--json", saved, "--plot", picture
    done = bench(*jobs, *TINY, *options)
    assert done.exit_code == 0, done.output
    table = cells(done.stdout)
    assert len(table) == 4 and "CUB was not run: it needs a CUDA device." in done.stdout
    assert "failed" not in done.stdout and "Target" not in done.stdout
    for row in json.loads(saved.read_text())["rows"]:
        assert row["timings"].keys() == {"Lanewise", "Copy", "NumPy"}
        shown = float(table[row["job"]]["NumPy"].replace(",", ""))
        assert shown == pytest.approx(row["timings"]["NumPy"]["seconds"] * 1e6, abs=0.5)
    assert {*table, "NumPy"} <= {*ElementTree.parse(picture).getroot().itertext()}
    assert bench("--load", saved, "--markdown").stdout == done.stdout


def test_products_have_their_own_table_and_panel(tmp_path):
    needs("matplotlib")
    saved, picture = tmp_path / "figures.json", tmp_path / "plot.svg"
    options = "--peers", "numpy,cublas", "--markdown", "--json", saved, "--plot", picture
    done = bench("sum", "matmul", "attention", *TINY, *options)
    assert done.exit_code == 0 and "failed" not in done.stdout, done.output
    _, times, rates, notes = map(str.strip, done.stdout.split("\n\n"))
    assert [*cells(times)] == ["sum f32, 2^10"] and "cuBLAS was not run" in notes
    _, product, attention = json.loads(saved.read_text())["rows"]
    assert (product["flop"], attention["flop"]) == (2 * 16**3, 2 * 2 * 16 * 16 * 64)
    rate = product["flop"] / product["timings"]["NumPy"]["seconds"] / 1e12
    assert float(cells(rates)["matmul f32, 16×16×16"]["NumPy"]) == pytest.approx(rate, rel=0.06)
    assert {*cells(rates), "TFLOP/s"} <= {*ElementTree.parse(picture).getroot().itertext()}
    assert bench("--load", saved, "--markdown").stdout == done.stdout


@on("cpu32")
def test_a_sweep_lists_the_sizes_around_a_job(device):
    done = bench("sum", "--sweep", "--markdown", "--device", device.name, "--size", 12)
    sizes = [name.removeprefix("sum f32, ") for name in cells(done.stdout)]
    assert done.exit_code == 0 and sizes == ["2^12", "2^12, misaligned", "4095", "3077", "1025"]


def test_a_wrong_result_of_ours_fails_the_command(monkeypatch):
    monkeypatch.setattr(ops, "sum", lambda a, out: None)
    done = bench("sum", *TINY, "--peers", "none")
    assert done.exit_code == 1
    assert "Lanewise failed at sum f32, 2^10: 1 of 1 values are wrong" in done.stdout


def test_a_peer_that_is_missing_or_fails_is_only_reported(monkeypatch):
    from lanewise._tools.bench.peers.numpy import NumPy

    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "lanewise._tools.bench.peers.pytorch", raising=False)
    monkeypatch.setattr(NumPy, "bind", lambda *_: 1 / 0)
    done = bench("sum", *TINY, "--peers", "pytorch,numpy")
    assert done.exit_code == 0
    assert "PyTorch was not run: the package torch is not installed." in done.stdout
    assert "NumPy failed at sum f32, 2^10: ZeroDivisionError" in done.stdout


def interrupt_after(monkeypatch, finished):
    trial, started = measure.Trial, []

    def start(job, workspace):
        if job.operation != "copy":
            started.append(job)
        if len(started) > finished:
            raise KeyboardInterrupt
        return trial(job, workspace)

    monkeypatch.setattr(measure, "Trial", start)


@pytest.mark.parametrize(
    ("jobs", "finished", "total"),
    [(["sum", "compact"], 1, 2), (["sum", "--sweep"], 1, 5), (["sum", "--sweep"], 3, 5)],
)
def test_an_interrupted_run_keeps_its_finished_jobs(monkeypatch, tmp_path, jobs, finished, total):
    needs("matplotlib")
    interrupt_after(monkeypatch, finished)
    saved, picture = tmp_path / "figures.json", tmp_path / "plot.svg"
    done = bench(*jobs, *TINY, "--peers", "none", "--markdown", "--json", saved, "--plot", picture)
    assert done.exit_code == 130 and len(cells(done.stdout)) == finished and picture.exists()
    assert f"interrupted after {finished} of its {total} jobs" in done.stdout
    again = bench("--load", saved, "--markdown")
    assert again.exit_code == 0 and again.stdout == done.stdout


def test_a_run_that_finished_nothing_leaves_older_figures(monkeypatch, tmp_path):
    interrupt_after(monkeypatch, 0)
    (saved := tmp_path / "figures.json").write_text(FORMAT_1)
    assert bench("sum", *TINY, "--peers", "none", "--json", saved).exit_code == 130
    assert saved.read_text() == FORMAT_1


def shown(tmp_path, rows, *options):
    path = tmp_path / "figures.json"
    Results("A GPU", {"Lanewise": "1", "Triton": "3"}, {}, rows).save(path)
    return bench("--load", path, "--markdown", *options).stdout


def test_targets_are_judged_with_no_rounding_up(tmp_path):
    def row(name, ours, triton):
        times = {"Lanewise": ours, "Copy": 95e-6, "Triton": triton}
        timings = {who: Timing(seconds, 10**6) for who, seconds in times.items()}
        return JobResult(name, timings, {"Copy": 0.95, "Triton": 1.1})

    rows = [row("both", 99e-6, 120e-6), row("near", 100.1e-6, 2e-4), row("alone", 99e-6, None)]
    text = shown(tmp_path, [*rows, row("slow", 2e-4, 1.6e-4)])
    assert [(x["Reached"], x["Verdict"]) for x in cells(text).values()] == [
        ("95%, 1.21×", "met"),
        ("94%, 1.99×", "MISSED"),
        ("95%, ?", "not judged"),
        ("47%, 0.80×", "MISSED"),
    ]
    assert "1 of 4 targets are met." in text
    assert "Triton is faster at 1 of its 3 jobs, by up to 1.25×." in text


FORMAT_1 = """{
 "format": 1, "hardware": "A GPU", "versions": {"Lanewise": "0.1.0"}, "missing": {"CUB": "no nvcc"},
 "rows": [{"job": "sum", "targets": {"Copy": 0.5}, "nearest": null, "timings": {
  "Lanewise": {"seconds": 2e-4, "bytes": 400000, "configuration": "", "error": null,
               "tuning": {"": 2e-4}},
  "Copy": {"seconds": 3e-4, "bytes": 800000, "configuration": "", "error": null, "tuning": {}}}}]
}"""


def test_figures_in_format_1_open(tmp_path):
    (path := tmp_path / "figures.json").write_text(FORMAT_1)
    row = cells(bench("--load", path, "--markdown").stdout)["sum"]
    assert (row["Lanewise"], row["Copy"], row["Verdict"]) == ("200", "300", "met")


def test_the_manual_gets_the_figures_and_not_our_targets(tmp_path):
    needs("matplotlib")
    import write_performance

    (saved := tmp_path / "figures.json").write_text(FORMAT_1)
    (page := tmp_path / "page.md").write_text("Above <!-- comparison --> old <!-- end --> below")
    (tmp_path / "images").mkdir()
    write_performance.write(Results.load(saved), page)
    text = page.read_text("utf-8")
    assert cells(text) == {"sum": {"Job": "sum", "Lanewise": "200", "GB/s": "2.0", "Copy": "300"}}
    assert text.startswith("Above <!-- comparison -->") and text.endswith("<!-- end --> below")
    assert "target" not in (text + (tmp_path / "images/bench.svg").read_text("utf-8")).lower()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 3', "is in format 3, which needs a newer Lanewise"),
        ('"format": 1,', "", "it has no 'format'"),
        ("3e-4", '"3e-4"', "`seconds` is '3e-4', and must be a finite number"),
        ("3e-4", "NaN", "`seconds` is nan"),
        ("800000", "null", "`bytes` is None"),
        ('"format": 1', '"format": 1, "unfinished": "2"', "`unfinished` is '2'"),
    ],
)
def test_figures_that_cannot_be_read_are_refused_with_the_cause(tmp_path, old, new, message):
    (path := tmp_path / "figures.json").write_text(FORMAT_1.replace(old, new))
    with pytest.raises(lw.Error, match=message):
        bench("--load", path)


def test_the_table_prints_where_the_encoding_lacks_its_signs(tmp_path):
    (path := tmp_path / "figures.json").write_text(FORMAT_1)
    command = (
        sys.executable,
        "-c",
        "from lanewise._tools.cli import main; main()",
        "bench",
        "--load",
    )
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert b"Times are in ?s" in subprocess.check_output([*command, path], env=ascii_only)


def test_cliffs_are_judged_by_bandwidth(tmp_path):
    needs("matplotlib")
    rows = [
        JobResult(name, {"Lanewise": Timing(seconds, size)}, nearest=None if name == "a" else "a")
        for name, seconds, size in (("a", 1, 100), ("b", 3, 200), ("c", 1, 49))
    ]
    text = shown(tmp_path, rows, "--plot", tmp_path / "plot.png")
    assert [x["Verdict"] for x in cells(text).values()] == ["", "", "CLIFF"]
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["fft"], "no job matches 'fft'; try one of transpose, sum"),
        (["--peers", "numba"], "there is no peer 'numba'"),
        (["--json", "nowhere/figures.json"], "there is no folder nowhere"),
        (["--plot", "plot.doc"], "must end in one of .svg"),
        (["--load", __file__], "was not written by `lanewise bench --json`"),
        (["--load", __file__, "sum"], "measures nothing"),
    ],
)
def test_mistakes_are_named_before_any_measuring(args, message):
    with pytest.raises(lw.Error, match=message):
        bench(*args)
