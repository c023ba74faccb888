"""Assertions that fail with the checker's own account of a finding or a bank conflict."""

from __future__ import annotations

from lanewise._checker import Report
from lanewise._checker.report import shared_table


def assert_clean(report: Report) -> None:
    """Raise `AssertionError`, showing each finding, unless the report has none."""
    __tracebackhide__ = True
    _require_report(report)
    if not report.ok:
        heading = f"`{report.kernel}` is not clean for {report.target}"
        raise AssertionError("\n\n".join([heading, *map(str, report.findings)]))


def assert_conflict_free(report: Report, array: str | None = None) -> None:
    """Raise `AssertionError` unless every shared access, or each on `array`, has its ideal cost.

    It also fails if no such access was priced, since that would prove nothing.
    """
    __tracebackhide__ = True
    _require_report(report)
    priced = [x for x in report.shared_accesses if array in (None, x.array)]
    if not priced:
        names = ", ".join(dict.fromkeys(f"`{x.array}`" for x in report.shared_accesses))
        raise AssertionError(
            f"`{report.kernel}` has no access to a shared array `{array}`; it uses {names}"
            if names
            else f"no shared access of `{report.kernel}` was priced: it made none, or "
            f"{report.target} has no model of its banks"
        )
    if conflicts := [x for x in priced if x.wavefronts > x.ideal]:
        heading = f"`{report.kernel}` has bank conflicts on {report.target}"
        raise AssertionError(f"{heading}\n\n{shared_table(conflicts)}")


def _require_report(report: object) -> None:
    if not isinstance(report, Report):
        raise TypeError(
            f"expected what `kernel.check(target)[grid, block](*args)` returns, not {report!r}"
        )
