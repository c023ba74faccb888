"""Matrices, tiles and their products: the library behind `block.matmul` and its like."""

from lanewise._tensors import reductions
from lanewise._tensors.matrix import new_matrix
from lanewise._tensors.products import multiply

__all__ = ["multiply", "new_matrix", "reductions"]
