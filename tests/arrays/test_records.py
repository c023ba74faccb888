import numpy as np
import pytest
from arrays.as_numpy import IMPORTS, assert_agrees, kernel_of, numbers, refusal
from support import load_module

import lanewise as lw

RECORDS = """
class Ray(NamedTuple):
    origin: object
    direction: object
    depth: int = 2

    @lw.func
    def at(self, t):
        return self.origin + t * self.direction

    @property
    @lw.func
    def length(self):
        return np.linalg.norm(self.direction)

    @classmethod
    @lw.func
    def along(cls, direction):
        return cls(direction * 0, direction)

    def plain(self):
        return self.depth

@dataclasses.dataclass(frozen=True)
class Dual:
    value: float
    slope: float = 0.0

    @lw.func
    def __mul__(self, other):
        return Dual(self.value * other.value, self.value * other.slope + self.slope * other.value)

    @lw.func
    def __radd__(self, number):
        return dataclasses.replace(self, value=number + self.value)

    @lw.func
    def __call__(self, x):
        return self.value + self.slope * x

@dataclasses.dataclass(frozen=True)
class Checked:
    x: int

    def __post_init__(self):
        assert self.x

class State(enum.Enum):
    IDLE = 10
    BUSY = 20
    DONE = 30

UNIT = Dual(1.0)
"""


@pytest.mark.parametrize(
    "body",
    [
        "r = Ray(a[0], direction=a[1] * 2)\na[2] = r.at(r.length) + r.depth",
        "r = Ray.along(a[1])\nfor k in range(n):\n    r = r._replace(origin=r.at(k))\na[0] = r[0]",
        "r = Ray(a[0], a[1]) if n > 1 else Ray(a[1], a[2], n)\nr.origin[1:] += r.depth",
        "r = Ray(a[0] * 1, 0)\ns = r\ns.origin[0] = 5\na[0] = r.origin",
        "x = p = Dual(a[0, 0], 1.0)\nfor _ in range(n):\n    p = 1 + p * x * UNIT\n"
        "a[1, :2] = p.slope, p(2)",
        "p = UNIT\nfor _ in range(n):\n    p = p * Dual(a[0, 0], 1.0)\na[1, 0] = p.slope",
        "s = State.IDLE\nfor _ in range(n):\n"
        "    s = State.BUSY if s is State.IDLE else State.DONE\n"
        "a[0] = s.value, s == State.DONE, s in (State.IDLE, State.BUSY)",
    ],
)
def test_records_and_enums_behave_as_pythons(device, body):
    assert_agrees(device, body, RECORDS, a=numbers(3, 3), n=3)


@pytest.mark.parametrize(
    ("body", "cause", "fix"),
    [
        ("Ray(a, n).origin = 1", "attribute cannot be assigned", "_replace"),
        ("Ray(a, n).plain()", "`Ray.plain` is plain Python", "@lw.func"),
        ("Dual(n).size", "`Dual` has no attribute `size`", "`value`, `slope`"),
        ("Ray(a)", "missing a required argument", "Ray(origin, direction, depth)"),
        ("Checked(n)", "runs code of its own", "on the host"),
        ("Dual(n) - Dual(n)", "takes no operators", "values"),
    ],
)
def test_a_refusal_is_in_the_users_terms(body, cause, fix):
    message = refusal(body, RECORDS, a=numbers(3), n=3)
    assert cause in message.splitlines()[0] and fix in message.splitlines()[-1]


ARGUMENTS = """
class Mode(enum.Enum):
    ADD = "add"
    SET = "set"

class Grid(NamedTuple):
    cells: lw.Array[lw.f32, 2]
    width: lw.Const[int]

@dataclasses.dataclass(frozen=True)
class Job:
    grid: Grid
    scale: lw.f16
    mode: Mode
    offsets: tuple

@lw.kernel
def run(job):
    row = job.grid.cells[block.thread_id(), :job.grid.width]
    assert lw.static(job.scale.dtype == lw.f16)
    value = job.scale * sum(job.offsets)
    row[:] = row + value if lw.static(job.mode is Mode.ADD) else value
"""


def test_records_are_arguments(device):
    module = load_module(IMPORTS + ARGUMENTS)
    cells, mode = np.ones((2, 4), "f4"), module.Mode
    for width, scale, how, offsets in [(3, 0.5, mode.SET, (1, 3)), (2, 2, mode.ADD, (1, 2.5, 1))]:
        job = module.Job(module.Grid(cells, width), scale, how, offsets)
        module.run.on(device)[1, 2](job)
    assert cells.tolist() == [[11, 11, 2, 1]] * 2
    assert module.run.check()[1, 3](job).findings[0].message.count("`job.grid.cells[")
    with pytest.raises(lw.LaunchError, match=r"`job.grid.cells` of `run` must have dtype f32"):
        module.run[1, 2](module.Job(module.Grid(np.ones((2, 4)), 1), 1, mode.SET, ()))
    with pytest.raises(lw.LaunchError, match=r"`job.offsets\[0\]` of `run` is a str"):
        module.run[1, 2](module.Job(job.grid, 1, mode.SET, ("1",)))


@pytest.mark.parametrize("align", [False, True])
@pytest.mark.parametrize(
    "body",
    [
        "a['mass'][n] += a[n - 1]['id']",
        "p = a[n]\np['position'] *= p['mass']\np['inner']['flag'] = 3",
        "a[0] = a[n]",
        "a[1:3] = (7, 0.5, (1, 2, 3), (4,))",
        "for k in range(len(a)):\n    i, mass, _, _ = a[k]\n"
        "    a[::-1][k]['position'][1] = i * mass",
        "a['position'][:, 0] = a[-1]['mass'] + a.shape[0]",
    ],
)
def test_structured_arrays(device, align, body):
    fields = [("id", "u1"), ("mass", "f8"), ("position", "f4", 3), ("inner", [("flag", "i2")])]
    a = np.zeros(4, np.dtype(fields, align=align))
    a["id"], a["mass"], a["position"] = numbers(4), numbers(4) / 2, numbers(4, 3)
    assert_agrees(device, body, a=a, n=2)


def test_a_missing_field_lists_those_that_there_are():
    message = refusal("a[0]['z']", a=np.zeros(2, "f4,i4"))
    assert "has no field 'z'" in message and "'f0', 'f1'" in message


def test_a_record_goes_through_shuffles(device):
    body = """
        t = block.thread_id()
        d = subgroup.shuffle_xor(Dual(a[t], t), 1)
        a[t] = d.value * d.slope
    """
    a, t = numbers(64), np.arange(64)
    kernel_of(body, "a", RECORDS).on(device)[1, 64](out := a.copy())
    np.testing.assert_array_equal(out, (a * t)[t ^ 1])
