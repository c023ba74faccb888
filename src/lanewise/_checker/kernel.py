"""What is worked out once for a kernel, before any launch is checked."""

from __future__ import annotations

from dataclasses import replace

from lanewise._checker.listing import Listing
from lanewise._compiler import passes
from lanewise._compiler.analysis.claims import weaken_claims
from lanewise._compiler.ir import Function
from lanewise._compiler.proofs.obligations import Obligations


class PreparedKernel:
    """A kernel, ready to run under the checker.

    Faults are looked for in `checked`, which is the front end's IR. Costs are added up in `priced`,
    which is the same listing unless the compiler changes the width of an access.
    """

    def __init__(self, function: Function) -> None:
        lowered = passes.lower(Obligations(passes.prepare(replace(function, unchecked=True))))
        self.function, self.layouts = function, lowered.layouts
        self.checked = self.priced = Listing(function)
        weaken_claims(function, passes.validate)
        # The compiler splits vectors and merges neighbours. Only its own code knows the widths.
        both = function.body.accesses() + lowered.laid_out.body.accesses()
        if function.target.is_gpu and any(access.count > 1 for access in both):
            self.priced = Listing(lowered.laid_out)
        self.batch_blocks = min(self.checked.batch_blocks(), self.priced.batch_blocks())
