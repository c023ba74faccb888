"""The native launcher. Python never runs these functions: `translation` compiles them.

It decides nothing. It reads the arguments into slots, and into a key that holds every fact that
the plain path (`arguments.py`) looks at. If the plain path has accepted a launch with the same key,
it has left a plan, and the launcher repeats that with the new slots. All else is a miss.

Python calls the three public functions with a request: a tuple of a `Native`, the kernel's
device or None, the subscript, and the kernel. Functions that read return whether they could, and
may leave a Python exception set if not.
"""

from __future__ import annotations

import enum

from lanewise._core.targets import MAX_BLOCK_THREADS, VECTOR_BYTES
from lanewise._jit.arguments import DIVISOR, LONG_AXIS, MODERATE_EXPONENT, SMALL
from lanewise._jit.geometry import USUAL_GRID
from lanewise._jit.native.records import MAX_PARAMETERS, Native, Plan, Role
from lanewise._jit.native.translation import Word, c, int32, stack, to_single
from lanewise._runtime.frameworks import dlpack_abi
from lanewise._runtime.frameworks.interface import TensorLayout
from lanewise._runtime.interface import DirectLaunch
from lanewise._runtime.views import View

_MAX_RANK = 16
_MAX_SLOTS = MAX_PARAMETERS * (1 + 2 * _MAX_RANK)
_MAX_FACTS = 512
_MAX_X, _MAX_Y, _MAX_Z = USUAL_GRID
_UNKNOWN = -1
_FRACTION_BITS, _EXPONENT_MASK, _EXPONENT_BIAS = 52, 0x7FF, 1023  # of an f64

# Positions of words in CPython's objects, and of fields in our own records.
_TYPE = object.__basicsize__ // 8 - 1
_LENGTH = object.__basicsize__ // 8
_ITEMS = tuple.__basicsize__ // 8
_NUMBER = object.__basicsize__ // 8  # in a float, and in a NumPy scalar
_DESCRIBE = dlpack_abi.EXCHANGE_DESCRIBE // 8
_CURRENT_STREAM = dlpack_abi.EXCHANGE_CURRENT_STREAM // 8
_View: Word = View._make(range(len(View._fields)))
_Native: Word = Native._make(range(len(Native._fields)))
_TensorLayout: Word = TensorLayout._make(range(len(TensorLayout._fields)))
_Plan: Word = Plan._make(range(len(Plan._fields)))
_Direct: Word = DirectLaunch._make(range(len(DirectLaunch._fields)))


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

    NATIVE = 0
    GRID = 1
    STREAM = 2
    TENSORS_HAVE_A_STREAM = 3  # it has been asked for
    SLOTS = 4
    SLOT_COUNT = 5
    EXTENTS = 6  # for each array, its first address and one past its last
    ARRAY_COUNT = 7
    OVERLAP = 8
    # The key is these words as bytes, with this list's objects if there are any.
    FACTS = 9
    FACT_COUNT = 10
    OBJECTS = 11
    OWNERS = 12  # a list, with each array's `View.owner`
    WORDS = 13


def subscript(_self: Word, request: Word) -> Word:
    """`subscript(*request)` gives `launch` bound to a usual `[grid, block]`, or else None."""
    configuration = _item(request, 2)
    sizes = stack(6)
    if not (_is_tuple(configuration) and configuration[_LENGTH] == 2):
        return _new_reference(c._Py_NoneStruct)
    if not _read_geometry(configuration, sizes):
        return _new_reference(c._Py_NoneStruct)
    return c.PyMethod_New(_item(_item(request, 0), _Native.launch), request)


def launch(_self: Word, arguments: Word, count: Word, keywords: Word) -> Word:
    """`launch(request, *args, **kwargs)` launches, or passes all that on to `Native.resume`."""
    native = _item(arguments[0], 0)
    supervisor = c.PyDict_GetItem(_item(native, _Native.hooks), _item(native, _Native.supervisor))
    complete = not keywords and count - 1 == c.PyLong_AsLongLong(_item(native, _Native.complete))
    if complete and supervisor == c._Py_NoneStruct:
        outcome = _attempt(arguments[0], arguments + 8, count - 1)
        if not outcome:
            return 0
        c.Py_DecRef(outcome)
        if outcome == c._Py_TrueStruct:
            return _new_reference(c._Py_NoneStruct)
    return c.PyObject_Vectorcall(_item(native, _Native.resume), arguments, count, keywords)


def attempt(_self: Word, arguments: Word) -> Word:
    """`attempt(request, values)` gives True if it launched, and if not, the key or None.

    Here the subscript has a third item: a stream's handle, or None.
    """
    values = _item(arguments, 1)
    return _attempt(_item(arguments, 0), values + 8 * _ITEMS, values[_LENGTH])


def _attempt(request: Word, values: Word, count: Word) -> Word:
    native = _item(request, 0)
    configuration = _item(request, 2)
    stream = _item(configuration, 2) if configuration[_LENGTH] == 3 else c._Py_NoneStruct
    sizes = stack(6)
    found = stack(_Found.WORDS)
    found[_Found.NATIVE] = native
    found[_Found.GRID] = sizes
    found[_Found.STREAM] = _UNKNOWN if stream == c._Py_NoneStruct else c.PyLong_AsVoidPtr(stream)
    found[_Found.TENSORS_HAVE_A_STREAM] = False
    found[_Found.SLOTS] = stack(_MAX_SLOTS)
    found[_Found.SLOT_COUNT] = 0
    found[_Found.EXTENTS] = stack(2 * MAX_PARAMETERS)
    found[_Found.ARRAY_COUNT] = 0
    found[_Found.OVERLAP] = False
    found[_Found.FACTS] = stack(_MAX_FACTS)
    found[_Found.FACT_COUNT] = 0
    found[_Found.OBJECTS] = c.PyList_New(0)
    found[_Found.OWNERS] = c.PyList_New(0)
    readable = (
        found[_Found.OBJECTS]
        and found[_Found.OWNERS]
        and _read_geometry(configuration, sizes)
        and _note(found, sizes[3] << 40 | sizes[4] << 20 | sizes[5])
        and _note(found, _item(request, 1))
        and _read_values(found, values, count)
        and _note(found, found[_Found.OVERLAP])
    )
    key = _key(found) if readable else 0
    c.Py_DecRef(found[_Found.OBJECTS])
    plan = key and c.PyDict_GetItemWithError(_item(native, _Native.plans), key)
    launched = plan and _follow(_new_reference(plan), found)
    c.Py_DecRef(found[_Found.OWNERS])
    if launched:
        c.Py_DecRef(key)
        return _new_reference(c._Py_TrueStruct)
    if not c.PyErr_Occurred():
        return key or _new_reference(c._Py_NoneStruct)
    c.Py_DecRef(key)
    if not int32(c.PyErr_ExceptionMatches(_item(native, _Native.misses))):
        return 0
    c.PyErr_Clear()
    return _new_reference(c._Py_NoneStruct)


def _new_reference(value: Word) -> Word:
    c.Py_IncRef(value)
    return value


def _is_tuple(value: Word) -> Word:
    return value[_TYPE] == c.PyTuple_Type or int32(c.PyType_IsSubtype(value[_TYPE], c.PyTuple_Type))


def _item(items: Word, position: Word) -> Word:
    return items[_ITEMS + position]


def _note(found: Word, word: Word) -> Word:
    """Add a word to the key. If it is an object's address, the plan must keep that alive."""
    if found[_Found.FACT_COUNT] == _MAX_FACTS:
        return False
    found[_Found.FACTS][found[_Found.FACT_COUNT]] = word
    found[_Found.FACT_COUNT] += 1
    return True


def _note_object(found: Word, value: Word) -> Word:
    """Add an object to the key, to be compared with `==`."""
    return int32(c.PyList_Append(found[_Found.OBJECTS], value)) == 0


def _key(found: Word) -> Word:
    facts = c.PyBytes_FromStringAndSize(found[_Found.FACTS], 8 * found[_Found.FACT_COUNT])
    if not (facts and found[_Found.OBJECTS][_LENGTH]):
        return facts
    key = _note_object(found, facts) and c.PyList_AsTuple(found[_Found.OBJECTS])
    c.Py_DecRef(facts)
    return key


def _add_slot(found: Word, word: Word) -> None:
    found[_Found.SLOTS][found[_Found.SLOT_COUNT]] = word
    found[_Found.SLOT_COUNT] += 1


def _read_int(value: Word, word: Word) -> Word:
    """Copy a plain int or a bool into `word`, if it fits."""
    overflow = stack(1)
    if value[_TYPE] != c.PyLong_Type and value[_TYPE] != c.PyBool_Type:
        return False
    word[0] = c.PyLong_AsLongLongAndOverflow(value, overflow)
    return not int32(overflow[0])


def _read_ints(numbers: Word, least: Word, most: Word, words: Word) -> Word:
    """Copy a tuple of `least` to `most` ints into `words`."""
    if not _is_tuple(numbers) or numbers[_LENGTH] < least or numbers[_LENGTH] > most:
        return False
    readable = True
    for i in range(numbers[_LENGTH]):
        readable &= _read_int(_item(numbers, i), words + 8 * i)
    return readable


def _read_sizes(value: Word, sizes: Word, most_x: Word, most_y: Word, most_z: Word) -> Word:
    sizes[1] = 1
    sizes[2] = 1
    if not (_read_int(value, sizes) or _read_ints(value, 1, 3, sizes)):
        return False
    positive = sizes[0] > 0 and sizes[1] > 0 and sizes[2] > 0
    return positive and sizes[0] <= most_x and sizes[1] <= most_y and sizes[2] <= most_z


def _read_geometry(configuration: Word, sizes: Word) -> Word:
    """Three words for the grid, and three for the block."""
    most = MAX_BLOCK_THREADS
    if not _read_sizes(_item(configuration, 0), sizes, _MAX_X, _MAX_Y, _MAX_Z):
        return False
    return _read_sizes(_item(configuration, 1), sizes + 8 * 3, most, most, most)


def _read_values(found: Word, values: Word, count: Word) -> Word:
    number = stack(1)
    roles = c.PyBytes_AsString(_item(found[_Found.NATIVE], _Native.roles))
    for i in range(count):
        value = values[i]
        kind = value[_TYPE]
        role = roles[3 * i]
        if role == Role.CONST or value == c._Py_NoneStruct:
            readable = _read_constant(found, value)
        elif not _note(found, kind):
            readable = False
        elif kind == c.PyLong_Type or kind == c.PyBool_Type:
            readable = _read_int(value, number) and _add_number(found, number[0])
            readable = readable and number[0] >= roles[3 * i + 1] and number[0] <= roles[3 * i + 2]
        elif kind == c.PyFloat_Type:
            bits = value[_NUMBER]
            _add_slot(found, to_single(bits) if role == Role.SINGLE else bits)
            readable = role != Role.HALF and _note(found, role == Role.ANY and _is_moderate(bits))
        elif _read_numpy_scalar(found, value, number):
            readable = role == Role.ANY and _add_number(found, number[0])
        else:
            readable = _read_array(found, value)
        if not readable:
            return False
    return True


def _read_constant(found: Word, value: Word) -> Word:
    """Equal ints or strings compile alike. For other values, `==` does not tell."""
    kind = value[_TYPE]
    if kind == c.PyLong_Type or kind == c.PyUnicode_Type or value == c._Py_NoneStruct:
        return _note(found, kind) and _note_object(found, value)
    fingerprint = c.PyObject_CallOneArg(_item(found[_Found.NATIVE], _Native.fingerprint), value)
    readable = fingerprint and _note(found, 0) and _note_object(found, fingerprint)
    c.Py_DecRef(fingerprint)
    return readable


def _read_numpy_scalar(found: Word, value: Word, word: Word) -> Word:
    entry = c.PyDict_GetItem(_item(found[_Found.NATIVE], _Native.scalars), value[_TYPE])
    if not entry:
        return False
    masks = c.PyBytes_AsString(entry)
    word[0] = (value[_NUMBER] & masks[0]) - 2 * (value[_NUMBER] & masks[1])
    return True


def _add_number(found: Word, number: Word) -> Word:
    _add_slot(found, number)
    return _note(found, (number >= 0 and number < SMALL) << 1 | _is_multiple(number, DIVISOR))


def _is_moderate(bits: Word) -> Word:
    exponent = (bits >> _FRACTION_BITS & _EXPONENT_MASK) - _EXPONENT_BIAS
    return bits << 1 == 0 or (exponent + MODERATE_EXPONENT >= 0 and exponent < MODERATE_EXPONENT)


def _is_multiple(number: Word, power_of_two: Word) -> Word:
    return number & (power_of_two - 1) == 0


def _read_array(found: Word, array: Word) -> Word:
    reader = c.PyDict_GetItemWithError(_item(found[_Found.NATIVE], _Native.readers), array[_TYPE])
    if reader and reader[_TYPE] == c.PyBytes_Type:
        return _read_tensor(found, array, c.PyBytes_AsString(reader))
    view = reader and c.PyObject_CallOneArg(reader, array)
    readable = view and _read_view(found, view)
    c.Py_DecRef(view)
    return readable


def _read_tensor(found: Word, array: Word, reader: Word) -> Word:
    table = reader[_TensorLayout.table]
    body = array[reader[_TensorLayout.body]]
    tensor = stack(_Tensor.WORDS)
    stream = stack(1)
    if int32(table[_DESCRIBE](array, tensor)):
        return False
    device = tensor[_Tensor.DEVICE]
    if not found[_Found.TENSORS_HAVE_A_STREAM]:
        found[_Found.TENSORS_HAVE_A_STREAM] = True
        stream[0] = 0
        on_gpu = int32(device) != dlpack_abi.CPU
        if on_gpu and int32(table[_CURRENT_STREAM](int32(device), device >> 32, stream)):
            return False
        if not _shares_stream(found, stream[0]):
            return False
    address = tensor[_Tensor.DATA] + tensor[_Tensor.BYTE_OFFSET]
    shape = tensor[_Tensor.SHAPE]
    both = tensor[_Tensor.RANK_AND_DTYPE]
    itemsize = (both >> 40 & 0xFF) // 8
    return (
        _read_layout(found, address, itemsize, int32(both), shape, tensor[_Tensor.STRIDES])
        and _note(found, both)
        and _note(found, device)
        and _note(found, body[reader[_TensorLayout.keys]])
        and _lies_in_storage(found, body[reader[_TensorLayout.storage]], reader)
        and _add_owner(found, array)
    )


def _lies_in_storage(found: Word, storage: Word, reader: Word) -> Word:
    """The twin of `pytorch.has_memory`, for the tensor whose extent was added last."""
    start = storage and storage[reader[_TensorLayout.start]]
    extent = found[_Found.EXTENTS] + 16 * (found[_Found.ARRAY_COUNT] - 1)
    return start and extent[0] >= start and extent[1] - start <= storage[reader[_TensorLayout.size]]


def _add_owner(found: Word, owner: Word) -> Word:
    return int32(c.PyList_Append(found[_Found.OWNERS], owner)) == 0


def _read_view(found: Word, view: Word) -> Word:
    shape = stack(_MAX_RANK)
    strides = stack(_MAX_RANK)
    address = stack(1)
    stream = stack(1)
    if not (_is_tuple(view) and view[_LENGTH] > _View.borrowed):
        return False
    if not _read_ints(_item(view, _View.shape), 0, _MAX_RANK, shape):
        return False
    rank = _item(view, _View.shape)[_LENGTH]
    dtype = _item(view, _View.dtype)
    itemsize = c.PyDict_GetItem(_item(found[_Found.NATIVE], _Native.itemsizes), dtype)
    return (
        itemsize
        and _item(view, _View.borrowed) == c._Py_FalseStruct
        and _read_ints(_item(view, _View.strides), rank, rank, strides)
        and _read_int(_item(view, _View.address), address)
        and _read_int(_item(view, _View.stream), stream)
        and _shares_stream(found, stream[0])
        and _read_layout(found, address[0], c.PyLong_AsLongLong(itemsize), rank, shape, strides)
        and _note(found, rank << 1 | (_item(view, _View.writable) == c._Py_TrueStruct))
        and _note(found, dtype)
        and _note_object(found, _item(view, _View.gpu))
        and _note_object(found, _item(view, _View.owner)[_TYPE])
        and _add_owner(found, _item(view, _View.owner))
    )


def _shares_stream(found: Word, stream: Word) -> Word:
    """Ordering several streams is left to the plain path."""
    if found[_Found.STREAM] == _UNKNOWN:
        found[_Found.STREAM] = stream
    return found[_Found.STREAM] == stream


def _read_layout(
    found: Word, address: Word, itemsize: Word, rank: Word, shape: Word, strides: Word
) -> Word:
    """The twin of `arguments._layout`. Empty arrays and long axes are left to that."""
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
        if size == 0 or size > LONG_AXIS:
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
    return _note(found, facts << 1 | _is_multiple(address, VECTOR_BYTES))


def _add_extent(found: Word, low: Word, high: Word) -> None:
    extents = found[_Found.EXTENTS]
    count = found[_Found.ARRAY_COUNT]
    for i in range(count):
        found[_Found.OVERLAP] |= low < extents[2 * i + 1] and extents[2 * i] < high
    extents[2 * count] = low
    extents[2 * count + 1] = high
    found[_Found.ARRAY_COUNT] += 1


def _follow(plan: Word, found: Word) -> Word:
    """The reference to `plan` is released here."""
    if found[_Found.STREAM] == _UNKNOWN:
        found[_Found.STREAM] = 0
    launched = False
    if _gives(c.PyObject_CallNoArgs(_item(plan, _Plan.unchanged)), c._Py_TrueStruct) and (
        (_is_calm(plan, found) or (not c.PyErr_Occurred() and _passes_review(plan, found)))
        and _mark_written(plan, found)
    ):
        direct = c.PyBytes_AsString(_item(plan, _Plan.direct))
        thread = c.PyEval_SaveThread()  # the driver blocks while its queue is full
        launched = _enqueue_in_context(direct, found)
        c.PyEval_RestoreThread(thread)
    c.Py_DecRef(plan)
    return launched


def _gives(answer: Word, expected: Word) -> Word:
    """Compare a call's result by identity, and release it."""
    c.Py_DecRef(answer)
    return answer == expected


def _owner(found: Word, position: Word) -> Word:
    return c.PyList_GetItem(found[_Found.OWNERS], c.PyLong_AsLongLong(position))


def _is_calm(plan: Word, found: Word) -> Word:
    signs = _item(plan, _Plan.signs)
    for i in range(signs[_LENGTH]):
        sign = _item(signs, i)
        if not _gives(c.PyObject_CallNoArgs(_item(sign, 0)), _item(sign, 1)):
            return False
    flags = _item(plan, _Plan.flags)
    for i in range(flags[_LENGTH]):
        flag = c.PyObject_GetAttr(
            _owner(found, _item(_item(flags, i), 0)), _item(_item(flags, i), 1)
        )
        is_clear = flag and int32(c.PyObject_IsTrue(flag)) == 0
        c.Py_DecRef(flag)
        if not is_clear:
            return False
    return True


def _passes_review(plan: Word, found: Word) -> Word:
    arguments = stack(2)
    arguments[0] = c.PyLong_FromVoidPtr(found[_Found.STREAM])
    arguments[1] = found[_Found.OWNERS]
    answer = arguments[0] and c.PyObject_Vectorcall(_item(plan, _Plan.review), arguments, 2, 0)
    c.Py_DecRef(arguments[0])
    return _gives(answer, c._Py_TrueStruct)


def _mark_written(plan: Word, found: Word) -> Word:
    marks = _item(plan, _Plan.marks)
    for i in range(marks[_LENGTH]):
        if not _mark(_item(_item(marks, i), 0), _item(_item(marks, i), 1), found):
            return False
    return True


def _mark(marker: Word, outputs: Word, found: Word) -> Word:
    tensors = c.PyList_New(outputs[_LENGTH])
    if not tensors:
        return False
    for i in range(outputs[_LENGTH]):
        c.PyList_SetItem(tensors, i, _new_reference(_owner(found, _item(outputs, i))))
    answer = c.PyObject_CallOneArg(marker, tensors)
    c.Py_DecRef(tensors)
    return _gives(answer, c._Py_NoneStruct)


def _enqueue_in_context(direct: Word, found: Word) -> Word:
    """If the driver refuses, nothing has run. The plain path then tries, and reports why."""
    current = stack(1)
    if int32(direct[_Direct.get_context](current)):
        return False
    if current[0] == direct[_Direct.context]:
        return _enqueue(direct, found)
    if int32(direct[_Direct.push_context](direct[_Direct.context])):
        return False
    launched = _enqueue(direct, found)
    direct[_Direct.pop_context](current)
    return launched


def _enqueue(direct: Word, found: Word) -> Word:
    count = found[_Found.SLOT_COUNT] + direct[_Direct.derived]
    pointers = stack(count)
    capturing = stack(1)
    grid = found[_Found.GRID]
    stream = found[_Found.STREAM]
    # A graph needs its code and its arrays kept, which the plain path sees to.
    if stream and (int32(direct[_Direct.is_capturing](stream, capturing)) or int32(capturing[0])):
        return False
    if direct[_Direct.prologue]:
        direct[_Direct.prologue](found[_Found.SLOTS])
    for i in range(count):
        pointers[i] = found[_Found.SLOTS] + 8 * i
    status = direct[_Direct.launch](
        direct[_Direct.function],
        grid[0],
        grid[1],
        grid[2],
        direct[_Direct.block_x],
        direct[_Direct.block_y],
        direct[_Direct.block_z],
        direct[_Direct.shared_bytes],
        stream,
        pointers if count else 0,
        0,
    )
    return int32(status) == 0
