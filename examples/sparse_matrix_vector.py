"""A sparse matrix times a vector, with one subgroup for each row of a CSR matrix."""

import numpy as np

import lanewise as lw
from lanewise import grid, subgroup


@lw.kernel
def multiply(row_starts, columns, values, x, y):
    row = grid.thread_id() // subgroup.group_size()
    if row >= len(y):  # whole subgroups leave, so the reduction below is allowed
        return
    # Neighbouring lanes read neighbouring entries, however long the row is.
    first = row_starts[row] + subgroup.invocation_id()
    total = 0.0
    for entry in range(first, row_starts[row + 1], subgroup.group_size()):
        total += values[entry] * x[columns[entry]]
    total = subgroup.reduce(total)
    if subgroup.elect():
        y[row] = total


def main():
    rng = np.random.default_rng(0)
    rows, width = 1001, 700
    density = rng.random((rows, 1)) ** 4  # from empty rows to full ones
    dense = rng.standard_normal((rows, width), np.float32) * (rng.random((rows, width)) < density)
    row_of, columns = np.array(dense.nonzero(), np.int32)
    row_starts = np.searchsorted(row_of, np.arange(rows + 1)).astype(np.int32)
    x, y = rng.standard_normal(width, np.float32), np.empty(rows, np.float32)

    device = lw.device()  # the best one present; `on` copies NumPy's arrays there and back
    launch = multiply.on(device).forall(rows * device.subgroup_size)
    launch(row_starts, columns, dense[row_of, columns], x, y)

    np.testing.assert_allclose(y, dense.astype(np.float64) @ x, atol=1e-4)
    print(f"{rows} rows and {len(columns):,} entries on {device}: agrees with NumPy")


if __name__ == "__main__":
    main()
