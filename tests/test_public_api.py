"""docs/api.md pins what is public, and nothing else looks as if it were."""

import difflib
import pkgutil

import pytest
import write_api

each_module = pytest.mark.parametrize(
    "module", [*write_api.modules()], ids=lambda module: module.__name__
)


def test_the_names_signatures_and_flags_are_those_on_record():
    recorded, actual = write_api.PAGE.read_text("utf-8"), write_api.page()
    changes = difflib.unified_diff(recorded.splitlines(), actual.splitlines(), n=0, lineterm="")
    assert recorded == actual, "\n".join(
        ["The public API differs. To record the change: python tools/write_api.py", *changes]
    )


def test_every_public_name_has_a_docstring():
    entries = [entry for listed in write_api.sections().values() for entry in listed]
    assert len(entries) > 300
    assert [entry.usage for entry in entries if not entry.doc] == []


@each_module
def test_all_else_is_private(module):
    files = {found.name for found in pkgutil.iter_modules(module.__path__)}
    names = {*vars(module), *dir(module), *files}
    assert {name for name in names if not name.startswith("_")} == set(module.__all__)
