"""Maths in kernels."""
