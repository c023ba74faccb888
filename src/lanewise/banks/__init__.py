"""What a shared-memory access costs, and the layout of a tile that makes its accesses cheapest.

>>> rows = Access([(0, lane) for lane in range(32)], op="store")
>>> columns = Access([(lane, 0) for lane in range(32)])
>>> best = solve((32, 32), "f32", [rows, columns])
>>> best.row_major, best.wavefronts, best.swizzle, best.c_expression()
(33, 2, Swizzle(5, 0, 5), '(row * 32 + col) ^ row')
"""

from lanewise.banks._access import Access
from lanewise.banks._count import Explanation, Phase, explain, wavefronts
from lanewise.banks._models import TARGETS, subgroup_size
from lanewise.banks._modes import MatrixDescriptor, Mode
from lanewise.banks._solution import Cost, Solution
from lanewise.banks._solve import solve

__all__ = [
    "TARGETS",
    "Access",
    "Cost",
    "Explanation",
    "MatrixDescriptor",
    "Mode",
    "Phase",
    "Solution",
    "explain",
    "solve",
    "subgroup_size",
    "wavefronts",
]
