"""Facts about a function's values. Nothing here changes the IR."""

from lanewise._compiler.analysis.divergence import check_convergence
from lanewise._compiler.analysis.lanes import Lanes
from lanewise._compiler.analysis.ranges import Ranges

__all__ = ["Lanes", "Ranges", "check_convergence"]
