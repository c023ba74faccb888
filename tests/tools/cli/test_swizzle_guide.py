"""The examples in the pages on swizzling and layouts print what the pages say."""

import doctest
import re
import shlex
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from lanewise._tools.cli.banks import banks
from lanewise._tools.cli.swizzle import swizzle

DOCS = Path(__file__).parents[3] / "docs"
GUIDE = (DOCS / "swizzling.md").read_text("utf-8")


@pytest.mark.parametrize("page", ["swizzling.md", "layouts.md"])
def test_python_examples(page):
    result = doctest.testfile(str(DOCS / page), module_relative=False, encoding="utf-8")
    assert result.attempted > 0 and result.failed == 0


def test_commands():
    app = typer.Typer()
    app.command()(banks)
    app.command()(swizzle)
    examples = re.findall(r"```console\n\$ lanewise (.*?)\n(.*?)```", GUIDE, re.DOTALL)
    assert examples
    for command, shown in examples:
        output = CliRunner().invoke(app, shlex.split(command), env={"COLUMNS": "120"}).output
        printed = re.sub(r" +\n", "\n", output)
        for excerpt in shown.split("...\n"):
            assert excerpt in printed, command
