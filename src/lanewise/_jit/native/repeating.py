"""The native launcher's second half: checking that a plan still holds, and launching by it."""

from __future__ import annotations

from lanewise._backends.cuda.driver.tensor_maps import Column, encode_map
from lanewise._core.faults import NEXT_TICKET
from lanewise._core.tensor_maps import MAP_BYTES, MAX_RANK
from lanewise._jit.native.objects import LENGTH, gives, item, new_reference
from lanewise._jit.native.reading import UNKNOWN, Found
from lanewise._jit.native.records import MAX_CHAINED_PLANS, LaunchPlan
from lanewise._jit.native.translation import Word, c, int32, positions_in, stack
from lanewise._jit.premises import FIRST_VARIABLES, broken_premises
from lanewise._runtime.interface import DirectLaunch

_PLAN, _DIRECT = map(positions_in, (LaunchPlan, DirectLaunch))


def follow(plan: Word, found: Word) -> Word:
    """Launch by `plan` if it holds, and say whether it did. This releases the reference."""
    if found[Found.STREAM] == UNKNOWN:
        found[Found.STREAM] = 0
    launched = False
    fitting = _for_lengths(plan, found)
    direct = fitting and _choose(fitting, found)
    if direct and _holds(fitting, found) and _mark_written(fitting, found):
        _add_slots(direct, found)
        thread = c.PyEval_SaveThread()  # the driver blocks while its queue is full
        launched = _enqueue_in_context(direct, found)
        c.PyEval_RestoreThread(thread)
    c.Py_DecRef(plan)
    return launched


def _for_lengths(plan: Word, found: Word) -> Word:
    """The first in a chain of plans whose code is for the lengths of this launch's short axes."""
    for _link in range(MAX_CHAINED_PLANS):
        if plan == c._Py_NoneStruct:
            return 0
        lengths = c.PyBytes_AsString(item(plan, _PLAN.lengths))
        fits = True
        for i in range(lengths[0]):
            fits &= found[Found.SLOTS][lengths[2 * i + 1]] == lengths[2 * i + 2]
        if fits:
            return plan
        plan = item(plan, _PLAN.other)
    return 0


def _choose(plan: Word, found: Word) -> Word:
    """The code for the premises that this launch meets, if it is loaded and no fault is pending."""
    table = c.PyBytes_AsString(item(plan, _PLAN.premises))
    variables = stack(FIRST_VARIABLES + table[0])
    broken = broken_premises(table, found[Found.SLOTS], found[Found.GRID], variables)
    key = c.PyLong_FromLongLong(broken)
    packed = key and c.PyDict_GetItem(item(plan, _PLAN.directs), key)
    c.Py_DecRef(key)
    direct = packed and c.PyBytes_AsString(packed)
    return 0 if not direct or direct[_DIRECT.fault_word][0] else direct


def _add_slots(direct: Word, found: Word) -> Word:
    """Append the derived slots and those for faults. The GIL keeps tickets apart."""
    if direct[_DIRECT.prologue]:
        direct[_DIRECT.prologue](found[Found.SLOTS])
    count = found[Found.SLOT_COUNT] + direct[_DIRECT.derived]
    if direct[_DIRECT.fault_number]:
        slots = found[Found.SLOTS] + 8 * count
        ticket = direct[_DIRECT.fault_ticket]
        ticket[0] = ticket[0] + NEXT_TICKET
        slots[0] = direct[_DIRECT.fault_latch]
        slots[1] = direct[_DIRECT.fault_record]
        slots[2] = direct[_DIRECT.fault_number] | ticket[0]
        count += 3
    found[Found.SLOT_COUNT] = count
    return count


def _holds(plan: Word, found: Word) -> Word:
    if not gives(c.PyObject_CallNoArgs(item(plan, _PLAN.unchanged)), c._Py_TrueStruct):
        return False
    return _is_calm(plan, found) or (not c.PyErr_Occurred() and _passes_review(plan, found))


def _owner(found: Word, position: Word) -> Word:
    return c.PyList_GetItem(found[Found.OWNERS], c.PyLong_AsLongLong(position))


def _is_calm(plan: Word, found: Word) -> Word:
    signs = item(plan, _PLAN.signs)
    for i in range(signs[LENGTH]):
        sign = item(signs, i)
        if not gives(c.PyObject_CallNoArgs(item(sign, 0)), item(sign, 1)):
            return False
    flags = item(plan, _PLAN.flags)
    for i in range(flags[LENGTH]):
        flag = c.PyObject_GetAttr(_owner(found, item(item(flags, i), 0)), item(item(flags, i), 1))
        is_clear = flag and int32(c.PyObject_IsTrue(flag)) == 0
        c.Py_DecRef(flag)
        if not is_clear:
            return False
    return True


def _passes_review(plan: Word, found: Word) -> Word:
    arguments = stack(2)
    arguments[0] = c.PyLong_FromVoidPtr(found[Found.STREAM])
    arguments[1] = found[Found.OWNERS]
    answer = arguments[0] and c.PyObject_Vectorcall(item(plan, _PLAN.review), arguments, 2, 0)
    c.Py_DecRef(arguments[0])
    return gives(answer, c._Py_TrueStruct)


def _mark_written(plan: Word, found: Word) -> Word:
    marks = item(plan, _PLAN.marks)
    for i in range(marks[LENGTH]):
        if not _mark(item(item(marks, i), 0), item(item(marks, i), 1), found):
            return False
    return True


def _mark(marker: Word, outputs: Word, found: Word) -> Word:
    tensors = c.PyList_New(outputs[LENGTH])
    if not tensors:
        return False
    for i in range(outputs[LENGTH]):
        c.PyList_SetItem(tensors, i, new_reference(_owner(found, item(outputs, i))))
    answer = c.PyObject_CallOneArg(marker, tensors)
    c.Py_DecRef(tensors)
    return gives(answer, c._Py_NoneStruct)


def _enqueue_in_context(direct: Word, found: Word) -> Word:
    """If the driver refuses, nothing has run. The plain path then tries, and reports why."""
    current = stack(1)
    if int32(direct[_DIRECT.get_context](current)):
        return False
    if current[0] == direct[_DIRECT.context]:
        return _enqueue(direct, found)
    if int32(direct[_DIRECT.push_context](direct[_DIRECT.context])):
        return False
    launched = _enqueue(direct, found)
    direct[_DIRECT.pop_context](current)
    return launched


def _encode_maps(direct: Word, found: Word, room: Word, pointers: Word) -> Word:
    """Encode the tensor maps in `room`. It has space for one more, so that they can be aligned."""
    sizes = stack(MAX_RANK)
    strides = stack(MAX_RANK)
    encode = direct[_DIRECT.encode_map]
    for i in range(direct[_DIRECT.map_count]):
        row = direct[_DIRECT.map_table] + 8 * Column.COUNT * i
        pointers[i] = (room // MAP_BYTES + 1 + i) * MAP_BYTES
        if int32(encode_map(encode, row, found[Found.SLOTS], sizes, strides, pointers[i])):
            return False
    return True


def _enqueue(direct: Word, found: Word) -> Word:
    count = found[Found.SLOT_COUNT]
    maps = direct[_DIRECT.map_count]
    pointers = stack(maps + count)
    capturing = stack(1)
    grid = found[Found.GRID]
    stream = found[Found.STREAM]
    # A graph needs its code and its arrays kept, which the plain path sees to.
    if stream and (int32(direct[_DIRECT.is_capturing](stream, capturing)) or int32(capturing[0])):
        return False
    if maps and not _encode_maps(direct, found, stack((maps + 1) * MAP_BYTES // 8), pointers):
        return False
    for i in range(count):
        pointers[maps + i] = found[Found.SLOTS] + 8 * i
    status = direct[_DIRECT.launch](
        direct[_DIRECT.function],
        grid[0],
        grid[1],
        grid[2],
        direct[_DIRECT.block_x],
        direct[_DIRECT.block_y],
        direct[_DIRECT.block_z],
        direct[_DIRECT.shared_bytes],
        stream,
        pointers if count else 0,
        0,
    )
    return int32(status) == 0
