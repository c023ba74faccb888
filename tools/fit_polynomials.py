"""Regenerate the constants of `lanewise.math`: `python tools/fit_polynomials.py`.

Each polynomial minimises a weighted error over Chebyshev nodes, by Lawson's reweighted least
squares. Its coefficients are then rounded from the lowest up, refitting the rest after each, so
that the later ones make up for the rounding. The degree is the lowest that meets the tolerance.
"""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from mpmath import mp, mpf

OUTPUT = Path(__file__).parents[1] / "src/lanewise/math/_constants.py"
FORMATS = {"f32": np.float32, "f64": np.float64}
NODES = 160
mp.dps = 90


class Fit(NamedTuple):
    """`P` such that `f(x)` is about `offset(x) + factor(x) * P(variable(x))` on `interval`."""

    formula: str
    f: Callable
    offset: Callable
    factor: Callable
    variable: Callable
    interval: tuple
    tolerance: float = 0.1  # in units of 2^-precision
    size: Callable | None = None  # what the error is relative to, if not `f`


def odd(name: str, f: Callable, end: float, tolerance: float = 0.1) -> Fit:
    formula = f"{name} = x + x^3 P(x^2)"
    return Fit(formula, f, lambda x: x, lambda x: x**3, lambda x: x * x, (0, end), tolerance)


def fits(name: str) -> dict[str, Fit]:
    single = name == "f32"
    zero, one, same, square = (lambda x: 0), (lambda x: 1), (lambda x: x), (lambda x: x * x)
    eighth_turn = 0.795  # the quadrant is estimated, so a reduced angle may pass pi/4
    return {
        "EXP": Fit(
            "e^x = 1 + x + x^2 P(x)", mp.exp, lambda x: 1 + x, square, same, (-0.347, 0.347)
        ),
        "EXPM1": Fit("e^x - 1 = x + x^2 P(x)", mp.expm1, same, square, same, (-0.347, 0.347)),
        "EXP2": Fit("2^x = 1 + x P(x)", lambda x: 2**x, one, same, same, (-0.5, 0.5)),
        "LOG1P": Fit("log(1 + x) = x + x^2 P(x)", mp.log1p, same, square, same, (-0.293, 0.415)),
        "ATANH": Fit(
            "atanh(x) = x + x^3 / 3 + x^5 P(x^2)",
            *(mp.atanh, lambda x: x + x**3 / 3, lambda x: x**5, square, (0, 0.172), 1e-4),
        ),
        "SIN": odd("sin(x)", mp.sin, eighth_turn, 0.15),
        "COS": Fit("cos(x) = 1 + x^2 P(x^2)", mp.cos, one, square, square, (0, eighth_turn)),
        "TAN": odd("tan(x)", mp.tan, eighth_turn),
        "SINPI": odd("sin(pi x) / pi", lambda x: mp.sinpi(x) / mp.pi, 0.5, 0.3),
        "ASIN": odd("asin(x)", mp.asin, 0.5),
        "ATAN": odd("atan(x)", mp.atan, 1),
        "SINH": odd("sinh(x)", mp.sinh, 1),
        "TANH": odd("tanh(x)", mp.tanh, 0.625),
        "ERF": Fit("erf(x) = x + x P(x^2)", mp.erf, same, same, square, (0, 1), 0.3),
        "LOG_ERFC": Fit(
            "log(erfc(x)) = P(x - 1)",
            *(lambda x: mp.log(mp.erfc(x)), zero, one, lambda x: x - 1, (1, 4 if single else 6)),
            tolerance=0.2,
            size=lambda x: 1 / max(mp.erfc(x), mpf(1e-6 if single else 1e-14)),
        ),
        "SCALED_ERFC": Fit(
            "(1 + 2x) e^(x^2) erfc(x) = 1 + P((x - 3) / (x + 3))",
            *(scaled_erfc, one, one, same, (-1, 0.55 if single else 0.81), 0.25),
        ),
        "STIRLING": Fit(
            "lgamma(1/x) = (1/x - 1/2) (log(1/x) - 1) + STIRLING_CONSTANT + x P(x^2)",
            *(stirling_remainder, zero, same, square, (0, 0.125), 0.02, one),
        ),
        "LGAMMA": Fit(
            "lgamma(x) = (x - 1) (x - 2) P(x - 3/2)",
            *(mp.loggamma, zero, lambda x: (x - 1) * (x - 2), lambda x: x - 1.5, (0.875, 2.125)),
            tolerance=0.6,
        ),
        "INVERSE_CBRT": Fit(
            "x^(-1/3) = P(x), as a first guess",
            *(lambda x: 1 / mp.cbrt(x), zero, one, same, (0.5, 4), 3e-3 / unit(name)),
        ),
    }


def scaled_erfc(ratio: mpf) -> mpf:
    x = 3 * (1 + ratio) / (1 - ratio)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


def stirling_constant() -> mpf:
    return (mp.log(2 * mp.pi) - 1) / 2


def stirling_remainder(x: mpf) -> mpf:
    return mp.loggamma(1 / x) - (1 / x - 0.5) * (-mp.log(x) - 1) - stirling_constant()


def unit(name: str) -> float:
    return float(np.finfo(FORMATS[name]).epsneg)


def rounded(x: mpf, name: str) -> mpf:
    with mp.workprec(np.finfo(FORMATS[name]).nmant + 1):
        return +x


def split(x: mpf, name: str, parts: int) -> Iterator[mpf]:
    for _ in range(parts):
        yield rounded(x, name)
        x -= rounded(x, name)


def solve(fit: Fit, name: str) -> list[mpf]:
    low, high = map(mpf, fit.interval)
    # A polynomial in x^2 wants Chebyshev nodes in x^2, which are half of those of [-high, high].
    start, arc = (-high, mpf(1) / 2) if low == 0 else (low, mpf(1))
    cosines = (mp.cospi(arc * (i + 0.5) / NODES) for i in range(NODES))
    nodes = [(start + high) / 2 + (high - start) / 2 * cosine for cosine in cosines]
    sizes = [(fit.size or fit.f)(x) for x in nodes]
    wanted = [(fit.f(x) - fit.offset(x)) / size for x, size in zip(nodes, sizes, strict=True)]
    columns = [[fit.factor(x) / size for x, size in zip(nodes, sizes, strict=True)]]

    def errors(coefficients: list[mpf]) -> list[mpf]:
        rows = zip(*columns[: len(coefficients)], strict=True)
        return [abs(mp.fdot(row, coefficients) - y) for row, y in zip(rows, wanted, strict=True)]

    def least_squares(weights: list[mpf], terms: int) -> Callable[[list[mpf]], list[mpf]]:
        moments = [mp.fdot(weights, column) for column in squares[: 2 * terms - 1]]
        weighted = [w * y for w, y in zip(weights, wanted, strict=True)]
        right = [mp.fdot(weighted, column) for column in columns[:terms]]

        def complete(fixed: list[mpf]) -> list[mpf]:
            free = range(len(fixed), terms)
            gram = mp.matrix([[moments[i + j] for j in free] for i in free])
            rest = [right[i] - mp.fdot(moments[i : i + len(fixed)], fixed) for i in free]
            return [*fixed, *mp.lu_solve(gram, rest)]

        return complete

    variables = [fit.variable(x) for x in nodes]
    squares = [[value * value for value in columns[0]]]
    for powers in (columns, squares):
        for _ in range(60):
            powers.append([a * b for a, b in zip(powers[-1], variables, strict=True)])

    tolerance = fit.tolerance * unit(name)
    for terms in range(2, 30):
        weights = [mpf(1)] * NODES
        if max(errors(least_squares(weights, terms)([]))) > 4 * tolerance:
            continue
        for _ in range(12):
            missed = errors(least_squares(weights, terms)([]))
            worst = max(missed)
            weights = [w * (e / worst + 0.01) for w, e in zip(weights, missed, strict=True)]
        complete, fixed = least_squares(weights, terms), []
        while len(fixed) < terms:
            fixed.append(rounded(complete(fixed)[len(fixed)], name))
        if max(errors(fixed)) <= tolerance:
            return fixed
    raise ArithmeticError(f"no {name} polynomial meets the tolerance for {fit.formula}")


def two_over_pi_words(name: str) -> list[str]:
    info = np.finfo(FORMATS[name])
    count = info.maxexp // info.bits + 4
    with mp.workprec(info.bits * count + 64):
        bits = int(mp.ldexp(2 / mp.pi, info.bits * (count - 1)))
    words = ((bits >> info.bits * i) % (1 << info.bits) for i in reversed(range(count)))
    return [f"0x{word:0{info.bits // 4}X}" for word in words]


def table(constant: str, rows: dict[str, list], comment: str = "") -> str:
    lines = [f"\n# {comment}"] * bool(comment) + [f"{constant} = {{"]
    for name, row in rows.items():
        items = ", ".join(x if isinstance(x, str) else str(FORMATS[name](float(x))) for x in row)
        if len(items) <= 86:
            lines.append(f"    {name}: ({items}),")
        else:
            body = textwrap.wrap(
                f"{items},", 100, initial_indent=" " * 8, subsequent_indent=" " * 8
            )
            lines += [f"    {name}: (", *body, "    ),"]
    return "\n".join([*lines, "}"])


def main() -> None:
    sums = {
        "LN_2": (mp.ln2, 2),
        "LOG2_E": (1 / mp.ln2, 2),
        "LOG10_2": (mp.log10(2), 2),
        "LOG10_E": (1 / mp.ln10, 2),
        "HALF_PI": (mp.pi / 2, 3),
        "THIRD": (mpf(1) / 3, 2),
        "STIRLING_CONSTANT": (stirling_constant(), 2),
    }
    sections = [
        '"""Written by tools/fit_polynomials.py, which says how the polynomials are fitted."""\n',
        "from lanewise._dtypes import f32, f64\n",
        "# fmt: off\n\n# Each of these is the sum of its parts, to twice the precision or more.",
    ]
    for constant, (value, parts) in sums.items():
        sections.append(table(constant, {name: [*split(value, name, parts)] for name in FORMATS}))
    words = {name: two_over_pi_words(name) for name in FORMATS}
    sections.append(table("TWO_OVER_PI", words, "The integer part of 2/pi, then its fraction."))
    sections.append("\n# Polynomials P, from the constant term up.")
    for constant, fit in fits("f32").items():
        rows = {name: solve(fits(name)[constant], name) for name in FORMATS}
        sections.append(table(constant, rows, fit.formula))
        print(constant, *(f"{name}: {len(row)} terms" for name, row in rows.items()))
    OUTPUT.write_text("\n".join(sections) + "\n")


if __name__ == "__main__":
    main()
