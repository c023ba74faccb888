"""Redraws the pictures of the swizzling guide: `python docs/images/draw.py`."""

from pathlib import Path

from lanewise import banks, viz


def pictures() -> dict[str, viz.Picture]:
    lanes = range(32)
    row = banks.Access([(0, lane) for lane in lanes], op="store")
    column = banks.Access([(lane, 5) for lane in lanes])
    fill = banks.Access([(lane // 8, lane % 8 * 8) for lane in lanes], count=8, op="store")
    matrix = banks.Access([(lane, 16) for lane in range(8)], op="ldmatrix.x1")
    return {
        "xor-masks.svg": viz.xor_sequence(0b0001, 0b0100, 0b0101, 0b1111),
        "butterfly.svg": viz.butterfly(8),
        "passes.svg": viz.passes(banks.explain([16 * lane for lane in lanes])),
        "transpose.svg": viz.tile(banks.solve((32, 32), "f32", [row, column]), column),
        "ldmatrix.svg": viz.tile(banks.solve((16, 64), "f16", [fill, matrix]), matrix),
    }


if __name__ == "__main__":
    for name, picture in pictures().items():
        picture.save(Path(__file__).with_name(name))
