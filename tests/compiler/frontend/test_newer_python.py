"""Annotations as the Pythons after 3.11 spell and evaluate them."""

import sys

import numpy as np
import pytest
from support import make_kernel

import lanewise as lw


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs the `type` statement")
def test_an_alias_means_what_it_stands_for():
    aliases = "type Size = lw.Const[int]\ntype Vector = lw.Array[lw.f32, 1]"
    kernel, a = make_kernel("a: Vector, n: Size", "a[0] = lw.static(n)", aliases), np.zeros(1, "f4")
    kernel[1, 1](a, 3)
    assert a[0] == 3
    with pytest.raises(lw.LaunchError, match="must have dtype f32"):
        kernel[1, 1](np.zeros(1), 3)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="needs deferred annotations")
def test_an_undefined_name_in_a_deferred_annotation_is_a_compile_error():
    with pytest.raises(lw.CompileError, match="cannot be evaluated: name 'Tensor' is not defined"):
        make_kernel("a: Tensor", "pass")
