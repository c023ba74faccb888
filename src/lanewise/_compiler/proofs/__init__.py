"""Proving that a check cannot fail, or finding a cheaper test that implies so.

Every question takes one form: is this polynomial never negative? `symbols` writes integers as
polynomials, `conditions` reads what branches and loops imply, and `prover` does the reasoning.
`obligations` finds a kernel's checks and asks about each.
"""
