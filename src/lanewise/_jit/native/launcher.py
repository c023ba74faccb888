"""The native launcher. Python never runs these functions: `translation` compiles them.

It decides nothing. It reads the arguments into slots, and into a key that holds every fact that
the plain path (`arguments.py`) looks at. If the plain path has accepted a launch with the same key,
it has left a plan, and the launcher repeats that with the new slots. All else is a miss.

Functions that read return whether they could. They may leave a Python exception set if not.
"""

from __future__ import annotations

import enum

from lanewise._jit.arguments import DIVISOR, SMALL, VECTOR_BYTES
from lanewise._jit.geometry import USUAL_GRID
from lanewise._jit.native.translation import Word, c, int32, stack, to_single
from lanewise._runtime import dlpack
from lanewise._runtime.base import DirectLaunch
from lanewise._runtime.views import View

MAX_PARAMETERS = 64
_MAX_RANK = 16
_MAX_SLOTS = MAX_PARAMETERS * (1 + 2 * _MAX_RANK)
_MAX_NESTING = 8
_MAX_X, _MAX_Y, _MAX_Z = USUAL_GRID
_UNKNOWN = -1

# Positions of words in CPython's objects, and of fields in our own records.
_TYPE = object.__basicsize__ // 8 - 1
_FLOAT_BITS = float.__basicsize__ // 8 - 1
_DESCRIBE = dlpack.EXCHANGE_DESCRIBE // 8
_CURRENT_STREAM = dlpack.EXCHANGE_CURRENT_STREAM // 8
_View: Word = View._make(range(len(View._fields)))
_Plan: Word = DirectLaunch._make(range(len(DirectLaunch._fields)))


class Role(enum.IntEnum):
    """What a parameter's annotation asks for. Its lowest and highest int follow it."""

    PLAIN = 0
    CONST = 1
    SINGLE = 2  # a float is rounded to f32
    HALF = 3  # left to the plain path


class _Tensor(enum.IntEnum):
    """The words of a `DLTensor`."""

    DATA = 0
    DEVICE = 1  # its type in the low half, and its number in the high half
    RANK_AND_DTYPE = 2  # 32 bits of rank, 8 of type code, 8 of width and 16 of lanes
    SHAPE = 3
    STRIDES = 4
    BYTE_OFFSET = 5
    WORDS = 6


class _Found(enum.IntEnum):
    """What has been read from the arguments so far."""

    KEY = 0  # a Python list
    SLOTS = 1
    SLOT_COUNT = 2
    EXTENTS = 3  # for each array, its first address and one past its last
    ARRAY_COUNT = 4
    OVERLAP = 5
    STREAM = 6
    STREAM_IS_GIVEN = 7
    ITEMSIZE = 8  # that string, to look up in a dtype
    WORDS = 9


def launch(_self: Word, arguments: Word, _count: Word) -> Word:
    """Python's `launch(readers, plans, roles, "itemsize", device, grid, block, stream, values)`.

    It returns True if it launched. If not, it returns the key, or None if there is none.
    """
    readers = arguments[0]
    plans = arguments[1]
    roles = c.PyBytes_AsString(arguments[2])
    device = arguments[4]
    sizes = arguments[5]
    block = arguments[6]
    stream = arguments[7]
    values = arguments[8]

    found = stack(_Found.WORDS)
    found[_Found.SLOTS] = stack(_MAX_SLOTS)
    found[_Found.EXTENTS] = stack(2 * MAX_PARAMETERS)
    found[_Found.ITEMSIZE] = arguments[3]
    found[_Found.SLOT_COUNT] = 0
    found[_Found.ARRAY_COUNT] = 0
    found[_Found.OVERLAP] = False
    found[_Found.STREAM_IS_GIVEN] = stream != c._Py_NoneStruct
    found[_Found.STREAM] = _UNKNOWN if stream == c._Py_NoneStruct else c.PyLong_AsVoidPtr(stream)
    found[_Found.KEY] = c.PyList_New(0)
    if not found[_Found.KEY]:
        return 0
    grid = stack(3)
    readable = (
        _read_grid(sizes, grid)
        and _note(found, device)
        and _note(found, block)
        and _read_values(found, readers, roles, values)
        and _note_number(found, found[_Found.OVERLAP])
    )
    key = c.PyList_AsTuple(found[_Found.KEY]) if readable else 0
    c.Py_DecRef(found[_Found.KEY])
    if not key:
        return 0 if c.PyErr_Occurred() else _new_reference(c._Py_NoneStruct)

    plan = c.PyDict_GetItemWithError(plans, key)
    if plan and _follow(_new_reference(plan), found, grid):
        c.Py_DecRef(key)
        return _new_reference(c._Py_TrueStruct)
    if c.PyErr_Occurred():
        c.Py_DecRef(key)
        return 0
    return key


def _new_reference(value: Word) -> Word:
    c.Py_IncRef(value)
    return value


def _note(found: Word, value: Word) -> Word:
    """Add a Python object to the key."""
    return int32(c.PyList_Append(found[_Found.KEY], value)) == 0


def _note_number(found: Word, number: Word) -> Word:
    value = c.PyLong_FromLongLong(number)
    noted = value and _note(found, value)
    c.Py_DecRef(value)
    return noted


def _add_slot(found: Word, word: Word) -> None:
    found[_Found.SLOTS][found[_Found.SLOT_COUNT]] = word
    found[_Found.SLOT_COUNT] += 1


def _read_ints(numbers: Word, count: Word, words: Word) -> Word:
    """Copy a tuple of ints into `words`."""
    for i in range(count):
        number = c.PyTuple_GetItem(numbers, i)
        if not number:
            return False
        words[i] = c.PyLong_AsLongLong(number)
        if words[i] == _UNKNOWN and c.PyErr_Occurred():
            return False
    return True


def _read_grid(sizes: Word, grid: Word) -> Word:
    if not (_read_ints(sizes, 3, grid) and grid[0] and grid[1] and grid[2]):
        return False
    return grid[0] <= _MAX_X and grid[1] <= _MAX_Y and grid[2] <= _MAX_Z


def _read_values(found: Word, readers: Word, roles: Word, values: Word) -> Word:
    for i in range(c.PyTuple_Size(values)):
        value = c.PyTuple_GetItem(values, i)
        kind = value[_TYPE]
        role = roles[3 * i]
        if role == Role.CONST or value == c._Py_NoneStruct:
            readable = _read_constant(found, value, _MAX_NESTING)
        elif not _note(found, kind):
            readable = False
        elif kind == c.PyLong_Type or kind == c.PyBool_Type:
            readable = _read_int(found, value, roles[3 * i + 1], roles[3 * i + 2])
        elif kind == c.PyFloat_Type:
            bits = value[_FLOAT_BITS]
            _add_slot(found, to_single(bits) if role == Role.SINGLE else bits)
            readable = role != Role.HALF
        else:
            readable = _read_array(found, value, c.PyDict_GetItemWithError(readers, kind))
        if not readable:
            return False
    return True


def _read_constant(found: Word, value: Word, depth: Word) -> Word:
    """Like `fingerprint`, it tells 1 from 1.0 and 0.0 from -0.0, also inside tuples."""
    kind = value[_TYPE]
    if not _note(found, kind):
        return False
    if kind == c.PyFloat_Type:
        return _note_number(found, value[_FLOAT_BITS])
    if not int32(c.PyType_IsSubtype(kind, c.PyTuple_Type)):
        return _note(found, value)
    size = c.PyTuple_Size(value)
    for i in range(size):
        if not (depth and _read_constant(found, c.PyTuple_GetItem(value, i), depth - 1)):
            return False
    return _note_number(found, size)


def _read_int(found: Word, value: Word, lowest: Word, highest: Word) -> Word:
    number = c.PyLong_AsLongLong(value)
    if number < lowest or number > highest or (number == _UNKNOWN and c.PyErr_Occurred()):
        return False
    _add_slot(found, number)
    small = number >= 0 and number < SMALL
    return _note_number(found, small << 1 | _is_multiple(number, DIVISOR))


def _is_multiple(number: Word, power_of_two: Word) -> Word:
    return number & (power_of_two - 1) == 0


def _read_array(found: Word, array: Word, reader: Word) -> Word:
    """`reader` pairs a Python function with the address of an exchange table, or with None.

    With a table, the function says whether the table would misdescribe this array. Without
    one, it gives a `View`.
    """
    answer = reader and c.PyObject_CallOneArg(c.PyTuple_GetItem(reader, 0), array)
    if not answer:
        return False
    table = c.PyTuple_GetItem(reader, 1)
    if table == c._Py_NoneStruct:
        readable = _read_view(found, answer)
    else:
        readable = answer == c._Py_FalseStruct and _read_tensor(
            found, array, c.PyLong_AsVoidPtr(table)
        )
    c.Py_DecRef(answer)
    return readable


def _read_tensor(found: Word, array: Word, table: Word) -> Word:
    tensor = stack(_Tensor.WORDS)
    stream = stack(1)
    if int32(table[_DESCRIBE](array, tensor)):
        return False
    device = tensor[_Tensor.DEVICE]
    if not found[_Found.STREAM_IS_GIVEN]:
        stream[0] = 0
        on_host = int32(device) == dlpack.CPU
        if not on_host and int32(table[_CURRENT_STREAM](int32(device), device >> 32, stream)):
            return False
        if not _shares_stream(found, stream[0]):
            return False
    described = tensor[_Tensor.RANK_AND_DTYPE]
    address = tensor[_Tensor.DATA] + tensor[_Tensor.BYTE_OFFSET]
    itemsize = (described >> 40 & 0xFF) // 8
    return (
        _read_layout(
            found,
            address,
            itemsize,
            int32(described),
            tensor[_Tensor.SHAPE],
            tensor[_Tensor.STRIDES],
        )
        and _note_number(found, described)
        and _note_number(found, device)
    )


def _read_view(found: Word, view: Word) -> Word:
    shape = stack(_MAX_RANK)
    strides = stack(_MAX_RANK)
    if c.PyTuple_Size(view) <= _View.borrowed:
        return False
    rank = c.PyTuple_Size(c.PyTuple_GetItem(view, _View.shape))
    dtype = c.PyTuple_GetItem(view, _View.dtype)
    if not (
        rank >= 0
        and rank <= _MAX_RANK
        and _read_ints(c.PyTuple_GetItem(view, _View.shape), rank, shape)
        and _read_ints(c.PyTuple_GetItem(view, _View.strides), rank, strides)
    ):
        return False
    address = c.PyLong_AsLongLong(c.PyTuple_GetItem(view, _View.address))
    stream = c.PyLong_AsLongLong(c.PyTuple_GetItem(view, _View.stream))
    itemsize = not c.PyErr_Occurred() and c.PyObject_GetAttr(dtype, found[_Found.ITEMSIZE])
    if not itemsize:
        return False
    size = c.PyLong_AsLongLong(itemsize)
    c.Py_DecRef(itemsize)
    return (
        _shares_stream(found, stream)
        and _read_layout(found, address, size, rank, shape, strides)
        and _note_number(found, rank)
        and _note(found, dtype)
        and _note(found, c.PyTuple_GetItem(view, _View.gpu))
        and _note(found, c.PyTuple_GetItem(view, _View.writable))
        and _note(found, c.PyTuple_GetItem(view, _View.borrowed))
    )


def _shares_stream(found: Word, stream: Word) -> Word:
    """Ordering several streams is left to the plain path."""
    if found[_Found.STREAM] == _UNKNOWN:
        found[_Found.STREAM] = stream
    return found[_Found.STREAM] == stream


def _read_layout(
    found: Word, address: Word, itemsize: Word, rank: Word, shape: Word, strides: Word
) -> Word:
    """The twin of `arguments._layout`. Empty arrays are left to that."""
    if not (address and itemsize and _is_multiple(address, itemsize)):
        return False
    if rank > _MAX_RANK or (rank and not strides):
        return False
    per_vector = VECTOR_BYTES // itemsize
    _add_slot(found, address)
    for axis in range(rank):
        _add_slot(found, shape[axis])
    low = address
    high = address + itemsize
    small = True
    broadcast = False
    facts = 0
    for axis in range(rank):
        size = shape[axis]
        if size == 0:
            return False
        stride = strides[axis] if size > 1 else axis == rank - 1
        if stride != 1:
            _add_slot(found, stride)
        if stride < 0:
            low += stride * (size - 1) * itemsize
        else:
            high += stride * (size - 1) * itemsize
        small &= size < SMALL
        broadcast |= size > 1 and stride == 0
        facts = facts << 2 | (stride == 1) << 1 | _is_multiple(stride, per_vector)
    last = shape[rank - 1] if rank else 1
    facts = facts << 2 | _is_multiple(last, DIVISOR) << 1 | _is_multiple(last, per_vector)
    facts = facts << 2 | (small and high - low < SMALL * itemsize) << 1 | broadcast
    _add_extent(found, low, high)
    return _note_number(found, facts << 1 | _is_multiple(address, VECTOR_BYTES))


def _add_extent(found: Word, low: Word, high: Word) -> None:
    extents = found[_Found.EXTENTS]
    count = found[_Found.ARRAY_COUNT]
    for i in range(count):
        found[_Found.OVERLAP] |= low < extents[2 * i + 1] and extents[2 * i] < high
    extents[2 * count] = low
    extents[2 * count + 1] = high
    found[_Found.ARRAY_COUNT] += 1


def _follow(plan: Word, found: Word, grid: Word) -> Word:
    """`plan` starts with a packed `DirectLaunch` and `Captures.unchanged`. It is released here."""
    unchanged = c.PyObject_CallNoArgs(c.PyTuple_GetItem(plan, 1))
    launched = False
    if unchanged == c._Py_TrueStruct:
        words = c.PyBytes_AsString(c.PyTuple_GetItem(plan, 0))
        thread = c.PyEval_SaveThread()  # the driver blocks while its queue is full
        launched = _enqueue_in_context(words, found, grid)
        c.PyEval_RestoreThread(thread)
    c.Py_DecRef(unchanged)
    c.Py_DecRef(plan)
    return launched


def _enqueue_in_context(plan: Word, found: Word, grid: Word) -> Word:
    """If the driver refuses, nothing has run. The plain path then tries, and reports why."""
    current = stack(1)
    if int32(plan[_Plan.get_context](current)):
        return False
    if current[0] == plan[_Plan.context]:
        return _enqueue(plan, found, grid)
    if int32(plan[_Plan.push_context](plan[_Plan.context])):
        return False
    launched = _enqueue(plan, found, grid)
    plan[_Plan.pop_context](current)
    return launched


def _enqueue(plan: Word, found: Word, grid: Word) -> Word:
    pointers = stack(found[_Found.SLOT_COUNT])
    capturing = stack(1)
    stream = 0 if found[_Found.STREAM] == _UNKNOWN else found[_Found.STREAM]
    # A graph needs its code kept loaded, which the plain path sees to.
    if stream and (int32(plan[_Plan.is_capturing](stream, capturing)) or int32(capturing[0])):
        return False
    for i in range(found[_Found.SLOT_COUNT]):
        pointers[i] = found[_Found.SLOTS] + 8 * i
    status = plan[_Plan.launch](
        plan[_Plan.function],
        grid[0],
        grid[1],
        grid[2],
        plan[_Plan.block_x],
        plan[_Plan.block_y],
        plan[_Plan.block_z],
        plan[_Plan.shared_bytes],
        stream,
        pointers if found[_Found.SLOT_COUNT] else 0,
        0,
    )
    return int32(status) == 0
