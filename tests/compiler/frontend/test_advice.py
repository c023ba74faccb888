import numpy as np
import pytest
from support import make_kernel

import lanewise as lw


def refusal(expression):
    kernel = make_kernel("a", f"a[0] = {expression}", "import numpy as np")
    with pytest.raises(lw.CompileError) as raised:
        kernel[1, 32](np.zeros(4, "f4"))
    return raised


@pytest.mark.parametrize(
    ("expression", "fix"),
    [
        ("np.nextafter(a[1], 0)", "write `math.nextafter`"),
        ("np.finfo(a.dtype).max", "write `x.dtype.max`"),
        (
            "np.median(a)",
            "write it with the functions that docs/arrays.md lists; or, if its arguments are known "
            "beforehand, call it outside the kernel and pass the result in",
        ),
        ("math.rsqrt(a[1])", "did you mean `lw.math.rsqrt`?"),
        ("lw.atomic_add(a, 0, 1)", "did you mean `lw.atomic.add`?"),
        ("subgroup.lane_id()", "did you mean `subgroup.invocation_id()`?"),
        ("block.thread_idx()", "did you mean `thread_id`?"),
        ("a[block.thread_id]", "call it, with `()`"),
    ],
)
def test_a_habit_from_elsewhere_is_told_our_spelling(expression, fix):
    assert str(refusal(expression).value).endswith(f"Fix: {fix}")


def test_the_traceback_leaves_out_the_descent_through_the_kernel():
    frames = [entry.name for entry in refusal("1 + (2 * np.median(a[1]))").traceback]
    assert not [name for name in frames if name.startswith("visit")]
