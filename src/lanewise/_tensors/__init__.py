"""Matrices, tiles and their products: the library behind `block.matmul` and its like."""

from lanewise._tensors import reductions
from lanewise._tensors.matrix import new_matrix
from lanewise._tensors.products import multiply
from lanewise._tensors.stores import store
from lanewise._tensors.tiles import only_tile, open_tiles

__all__ = ["multiply", "new_matrix", "only_tile", "open_tiles", "reductions", "store"]
