"""Assertions on the checker's reports, for tests of your own kernels. They need no GPU.

report = transpose.check("sm_90")[grid, block](a, out)
assert_clean(report)
assert_conflict_free(report)
"""

from lanewise.testing._assertions import assert_clean, assert_conflict_free

__all__ = ["assert_clean", "assert_conflict_free"]
