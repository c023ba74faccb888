import operator
import os
import re
import runpy
from pathlib import Path

import pytest
from support import needs

import lanewise as lw
from lanewise._tools.cli.kernels import transpose

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def run(page, folder):
    """A page's Python, as one program."""
    script = folder / f"{page.stem}.py"
    script.write_text("\n\n".join(blocks(page, "python")), "utf-8")
    return runpy.run_path(str(script), run_name="__main__")


def without_numbering(code):
    """LLVM's releases space their text and number their registers differently."""
    return re.sub(r"(%[a-z]+)\d+", r"\1", " ".join(code.split()))


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python")],
    ids=lambda page: page.stem,
)
def test_the_code_runs(page, tmp_path, request, capsys):
    if page.stem == "vulkan":
        request.getfixturevalue("vulkan")
    if "import torch" in page.read_text("utf-8"):
        needs("torch")
    run(page, tmp_path)
    if page.stem == "tutorial":
        printed = capsys.readouterr().out.replace(f"{tmp_path}{os.sep}", "")
        for excerpt in "...\n".join(blocks(page, "text")).split("...\n"):
            assert excerpt in printed
    if page.stem == "architecture":
        printed = without_numbering(capsys.readouterr().out)
        for excerpt in blocks(page, "text")[1:]:  # the first is a diagram
            assert without_numbering(excerpt) in printed


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_names_in_the_prose_exist(page):
    pattern = r"`@?(?:lw\.|(?=(?:block|grid|subgroup|ops)\.))(\w+(?:\.\w+)*)"
    for name in re.findall(pattern, page.read_text("utf-8")):
        operator.attrgetter(name)(lw)


def test_the_benchmark_times_the_readmes_transpose(tmp_path):
    readme = run(PAGES[0], tmp_path)
    shown, timed = (
        kernel.compile("sm_90", (32, 8))(readme["a"], readme["out"]).asm
        for kernel in (readme["transpose"], transpose)
    )
    assert shown == timed
