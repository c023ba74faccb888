"""Lennard-Jones forces in a periodic box, with a cell list.

The box is cut into cells at least as wide as the cutoff, so a particle feels only those in the 27
cells around it. Vectors are NumPy's small arrays, which live in registers.
"""

import itertools
from typing import NamedTuple

import numpy as np

import lanewise as lw
from lanewise import grid

CUTOFF = 2.5  # lengths are in particle diameters, and energies in well depths
MOST_IN_A_CELL = 48


class Cells(NamedTuple):
    counts: lw.Array  # (n, n, n)
    members: lw.Array  # (n, n, n, MOST_IN_A_CELL)
    box: np.float32  # the length of its side

    @lw.func
    def holding(self, point):
        n = len(self.counts)
        return np.floor(point / self.box * n).astype(lw.i32) % n


@lw.kernel
def fill_cells(positions, cells):
    i = grid.thread_id()
    if i < len(positions):
        x, y, z = cells.holding(positions[i])
        slot = lw.atomic.add(cells.counts, (x, y, z), 1)
        cells.members[x, y, z, slot] = i  # a cell that overflows is an error, on every device


@lw.kernel
def find_forces(positions, cells, forces):
    i = grid.thread_id()
    if i >= len(positions):
        return
    here = positions[i].copy()
    home, force = cells.holding(here), np.zeros(3, lw.f32)
    for neighbour in range(27):
        step = np.array([neighbour // 9, neighbour // 3 % 3, neighbour % 3]) - 1
        x, y, z = (home + step) % len(cells.counts)
        for slot in range(cells.counts[x, y, z]):
            other = cells.members[x, y, z, slot]
            away = here - positions[other]
            away -= cells.box * np.rint(away / cells.box)  # from its nearest periodic image
            squared = away @ away
            if other != i and squared < CUTOFF**2:
                attraction = 1 / squared**3
                force += 24 * attraction * (2 * attraction - 1) / squared * away
    forces[i] = force


def reference(positions, box):
    """The forces from all pairs, with no cells."""
    away = positions[:, None].astype(np.float64) - positions
    away -= box * np.rint(away / box)
    distance = np.linalg.norm(away, axis=2, keepdims=True)
    distance[(distance == 0) | (distance >= CUTOFF)] = np.inf
    return ((48 * distance**-14 - 24 * distance**-8) * away).sum(axis=1)


def main():
    side, spacing = 9, 1.15  # a cubic lattice, shaken
    lattice = np.array([*itertools.product(range(side), repeat=3)]) * spacing
    shaken = (lattice + np.random.default_rng(0).uniform(-0.1, 0.1, lattice.shape)).astype("f4")
    box, device = np.float32(side * spacing), lw.device()
    shape = (int(box / CUTOFF),) * 3  # it must be at least 3, or a cell would count twice
    counts, members = (
        lw.zeros(shape, lw.i32, device),
        lw.empty((*shape, MOST_IN_A_CELL), lw.i32, device),
    )
    cells = Cells(counts, members, box)
    positions, forces = lw.to_device(shaken, device), lw.empty(shaken.shape, lw.f32, device)

    fill_cells.forall(len(positions))(positions, cells)
    find_forces.forall(len(positions))(positions, cells, forces)

    np.testing.assert_allclose(forces.numpy(), reference(shaken, box), rtol=1e-3, atol=2e-3)
    print(f"{len(positions)} particles in {counts.size} cells on {device}: agrees with NumPy")


if __name__ == "__main__":
    main()
