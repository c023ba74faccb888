import re
from pathlib import Path

import pytest
from support import load_module

from lanewise._cli.kernels import transpose

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The pages whose examples are whole programs. The others have tests of their own.
PROGRAMS = ["README", "language", "launching", "shared-memory", "subgroups"]


@pytest.mark.parametrize("page", [p for p in PAGES if p.stem in PROGRAMS], ids=lambda p: p.stem)
def test_the_examples_run(page):
    examples = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert examples
    for example in examples:
        load_module(example, prelude="")


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)[)#]", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_benchmark_times_the_readmes_transpose():
    (example,) = re.findall(r"```python\n(.*?)```", PAGES[0].read_text(), re.DOTALL)
    readme = load_module(example, prelude="")
    shown, timed = (
        kernel.compile("sm_90", (32, 8))(readme.a, readme.out).asm
        for kernel in (readme.transpose, transpose)
    )
    assert shown == timed
