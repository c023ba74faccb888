"""The page that `lanewise check --html` writes, as headless Chromium lays it out."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest
from typer.testing import CliRunner

from lanewise._tools.cli import app

SCRIPT = """\
import numpy as np
import lanewise as lw
from lanewise import block

@lw.func
def column(tile, t):
    return tile[t % 32, t // 32]  # </code></div><script>document.title = 'ran'</script>

@lw.kernel
def transpose(a, out):
    tile, t = lw.shared((32, 32), lw.f32, "row_major"), block.thread_id()
    tile[t // 32, t % 32] = a[t]
    assert t < 5 & t > 1, "<img src=x onerror=alert(1)> &amp; `<i>`"
    out[t] = column(tile, t)

transpose[1, 1024](np.ones(1024, "f4"), np.ones(1024, "f4"))
raise ValueError("</pre><h1>not a heading</h1>")
"""

# The page allows no script, so it is measured from a frame around it.
PROBE = """\
<body><iframe src="page.html" width="WIDTH" height="800" onload="measure(this)"></iframe>
<script>
function measure(frame) {
  const page = frame.contentDocument, all = query => [...page.querySelectorAll(query)];
  const box = node => node.getBoundingClientRect();
  document.body.textContent = JSON.stringify({
    title: page.title,
    injected: all("script, img, i, link, iframe, section h1, article h1").length,
    fetched: frame.contentWindow.performance.getEntriesByType("resource").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    deadLinks: all("a").filter(a => !page.querySelector(a.getAttribute("href"))).length,
    findings: all(".finding").map(node => node.textContent),
    lines: all(".line").map(node => ({
      number: +node.children[0].textContent,
      text: node.children[1].textContent,
      notes: [...node.children[2].children].map(note => note.textContent),
      beside: box(node.children[2]).left >= box(node.children[1]).right,
      shaded: frame.contentWindow.getComputedStyle(node).backgroundColor != "rgba(0, 0, 0, 0)",
    })),
    pictures: all(".banks svg").map(svg =>
      [svg.querySelector("title").textContent, svg.checkVisibility() && box(svg).height > 200]),
  });
}
</script>
"""
FLAGS = """
--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --allow-file-access-from-files --dump-dom
"""


def measure(folder, width):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        assert os.environ.get("CI") != "true", "CI must install Chromium"
        pytest.skip("Chromium is not installed")
    (folder / "probe.html").write_text(PROBE.replace("WIDTH", str(width)))
    flags = FLAGS.split() + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        browser,
        *flags,
        f"--user-data-dir={folder / 'profile'}",
        (folder / "probe.html").as_uri(),
    ]
    dom = subprocess.run(
        command, capture_output=True, encoding="utf-8", timeout=120, check=True
    ).stdout
    return json.loads(html.unescape(re.search(r"<body>(\{.*\})", dom)[1]))


@pytest.mark.parametrize("width", [1280, 420])
def test_the_page_in_a_browser(tmp_path, width):
    script = tmp_path / "a<i>&.py"
    script.write_text(SCRIPT)
    result = CliRunner().invoke(app, ["check", str(script), "--html", str(tmp_path / "page.html")])
    assert result.exit_code == 1
    page = measure(tmp_path, width)

    assert page["title"].startswith(script.name)
    assert [page[x] for x in ("injected", "fetched", "overflow", "deadLinks")] == [0, 0, 0, 0]
    lines = {line["number"]: line for line in page["lines"]}
    assert list(lines) == [5, 6, 7, *range(9, 15)]
    assert all(line["text"] == SCRIPT.splitlines()[number - 1] for number, line in lines.items())
    assert [number for number, line in lines.items() if line["shaded"]] == [7, 12, 13]
    assert lines[7]["notes"] == ["race", "load tile 1,024 wavefronts, ideal 32"]
    assert lines[14]["notes"] == ["store out 128 sectors moved, 128 used"]
    assert lines[7]["beside"] == (width > 1000)
    assert page["pictures"] == [["32 wavefronts, ideal 1", True], ["1 wavefront, ideal 1", False]]
    failure, assertion, race = page["findings"]
    assert "</pre><h1>not a heading</h1>" in failure
    assert "<img src=x onerror=alert(1)> &amp;" in assertion
    assert "line 12 and line 7" in race and "block.sync()" in race
