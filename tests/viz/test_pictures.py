"""Pictures show the right numbers, as text, in colour and as SVG."""

import io
import runpy
from pathlib import Path
from xml.etree import ElementTree

import pytest
from rich.console import Console

from lanewise import LayoutError, viz
from lanewise.banks import Access, explain, solve
from lanewise.layout import Layout

COLUMN = Access([(lane, 5) for lane in range(32)])
TRANSPOSE = solve((32, 32), "f32", [COLUMN])
IMAGES = Path(__file__).parents[2] / "docs" / "images"


def words(picture):
    return [line.replace("*", " *").split() for line in str(picture).splitlines()]


def svg_texts(picture):
    root = ElementTree.fromstring(picture.svg())
    return [node.text for node in root.iter("{http://www.w3.org/2000/svg}text") if node.text]


def test_a_mask_of_all_ones_reverses():
    assert words(viz.xor_sequence(15))[2][3:] == [str(i) for i in range(15, -1, -1)]
    titles = [text for text in svg_texts(viz.xor_sequence(length=8)) if text.startswith("Mask")]
    assert titles == ["Mask 1 (0b001)", "Mask 2 (0b010)", "Mask 4 (0b100)"]


def test_a_butterfly_shows_partners_and_sums():
    assert [" ".join(line) for line in words(viz.butterfly(4))[1:-1]] == [
        "lane 0 1 2 3",
        "start a b c d",
        "with 1 0 3 2",
        "mask 1 a+b a+b c+d c+d",
        "with 2 3 0 1",
        "mask 2 a..d a..d a..d a..d",
    ]
    assert svg_texts(viz.butterfly(64)).count("0..63") == 64


def test_a_tile_shows_each_bank_before_and_after():
    picture = viz.tile(TRANSPOSE, COLUMN)
    lines = words(picture)
    assert " ".join(lines[0]) == "Row-major: 32 wavefronts"
    assert " ".join(lines[35]) == "Swizzle(5, 0, 5): 1 wavefront"
    texts = svg_texts(picture)
    after = texts[texts.index("Swizzle(5, 0, 5): 1 wavefront") + 33 :]
    for row in range(32):
        assert lines[2 + row][1:] == ["*" * (col == 5) + str(col) for col in range(32)]
        assert lines[37 + row][1:] == ["*" * (col == 5) + str(col ^ row) for col in range(32)]
        assert after[33 * row : 33 * row + 33] == [
            str(n) for n in [row, *(c ^ row for c in range(32))]
        ]


def test_padding_and_leading_axes():
    padded = solve((2, 2, 3), "f64", [], layout=Layout((2, 2, 3), (10, 4, 1)))
    assert words(viz.tile(padded))[5] == ["1,1", "18", "20", "22", "1,1", "28", "30", "0"]


def test_a_flat_tile_wraps_at_the_targets_banks():
    lines = words(viz.tile(solve(70, "f32", [], "gfx950")))
    assert lines[2][-1] == "62" and lines[3] == ["64", "0", "2", "4"]


def test_a_large_tile_is_cut_and_says_so():
    picture = viz.tile(solve((1024, 1024), "u8", []))
    assert "Only the first 64 rows and 1024 columns" in str(picture)
    assert len(svg_texts(picture)) < 4400


def test_passes_stack_the_lanes_of_a_bank():
    lines = words(viz.passes(explain([0, 128, 0, 16], width=16, op="store")))
    assert lines[1:4] == [
        ["bank", "0", "4", "8", "12", "16", "20", "24", "28"],
        ["phase", "0", "0+", "3", *"......"],
        ["1", *"......."],
    ]
    assert "0 wavefronts, ideal 0" in svg_texts(viz.passes(explain([])))


@pytest.mark.parametrize("width", [20, 80, 250])
@pytest.mark.parametrize("colours", ["truecolor", None])
def test_a_terminal_of_any_width_gets_every_cell(width, colours):
    console = Console(file=io.StringIO(), width=width, color_system=colours, no_color=False)
    lines = console.render_lines(viz.tile(TRANSPOSE), pad=False)
    cells = [piece for line in lines for piece in line if piece.style and piece.style.bgcolor]
    if colours:
        assert [int(cell.text) for cell in cells].count(31) == 64 and len(cells) == 2048
    else:
        text = " ".join("".join(piece.text for piece in line) for line in lines)
        assert not cells and text.split().count("31") >= 64


def test_files_and_notebooks_get_the_same_svg(tmp_path):
    picture = viz.butterfly()
    picture.save(tmp_path / "stages.svg")
    assert (tmp_path / "stages.svg").read_text("utf-8") == picture._repr_svg_() == picture.svg()


def test_the_guides_pictures_are_current():
    for name, picture in runpy.run_path(str(IMAGES / "draw.py"))["pictures"]().items():
        assert (IMAGES / name).read_text("utf-8") == picture.svg(), "run docs/images/draw.py"


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda: viz.xor_sequence(16), "from 0 to 15"),
        (lambda: viz.xor_sequence(1, length=12), "power of two"),
        (lambda: viz.butterfly(1 << 30), "from 2 to 64"),
        (lambda: viz.tile(Layout(8)), "what banks.solve returns"),
        (lambda: viz.tile(solve(8, "f32", [], None)), "no target"),
        (lambda: viz.tile(TRANSPOSE, Access([(40, 0)])), "outside"),
        (lambda: viz.passes([0, 4]), "Explanation"),
        (lambda: viz.butterfly().save("stages.png"), "must end in .svg"),
    ],
)
def test_refusals(draw, cause):
    with pytest.raises(LayoutError, match=cause):
        draw()
