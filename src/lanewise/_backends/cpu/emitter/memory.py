"""Loads, stores and atomics on the CPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lanewise._backends.cpu.emitter.faults import MAX_SPREAD, FaultEmitter
from lanewise._backends.cpu.emitter.values import Steps
from lanewise._backends.llvm.writer import Reg, element_type, integer, integers, mangled
from lanewise._compiler.ir import Array, ArrayAccess, Function, Op, ops

_ORDERS = {"relaxed": "monotonic"}
_FAILURE_ORDERS = {"release": "monotonic", "acq_rel": "acquire"}
_UPDATES = {kind.name: kind for kind in (ops.ADD, ops.MIN, ops.MAX, ops.AND, ops.OR, ops.XOR)}


class _Addresses(NamedTuple):
    """Where each lane's access starts: at `base` plus its own number of elements."""

    base: Reg
    offsets: Reg
    steps: Steps | None = None  # the same offsets, if they are constants


class MemoryEmitter(FaultEmitter):
    """Adds the accesses to arrays."""

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.pointers: dict[Array, Reg] = {}
        self.subgroup = integer(0)  # which of the block's subgroups is running

    def addresses(self, access: ArrayAccess) -> _Addresses:
        array, (index,) = access.array, access.indices
        base, element = self.pointers[array], element_type(array.dtype)
        start, steps = self.held(index), self.steps(index)
        if array.space == "local":
            # Lanes are interleaved, so that a uniform index is one vector access.
            per_subgroup = array.static_shape[0] * self.width
            base = self.offset(base, element, self.binary("mul", self.subgroup, per_subgroup))
            start = self.binary("mul", start, self.width)
            if steps is None:
                start = self.binary("add", start, integers(self.lane_numbers))
            else:
                steps = steps * self.width + self.lane_numbers
        if steps is None:
            return _Addresses(base, start)
        if np.abs(steps).max() >= MAX_SPREAD:  # an inactive lane 0 could be beyond 32 bits
            offsets = self.binary("add", self.splat(start), integers(steps, start.element))
            return _Addresses(base, offsets)
        return _Addresses(self.offset(base, element, start), integers(steps), steps)

    def has_stride(self, at: _Addresses, stride: int) -> bool:
        return at.steps is not None and np.array_equal(at.steps, stride * self.lane_numbers)

    def is_one_vector(self, access: ArrayAccess, at: _Addresses) -> bool:
        """Whether each lane's elements follow the last lane's, and one instruction can move all."""
        maskable = self.mask is None or access.array.dtype.itemsize >= 4
        return maskable and self.has_stride(at, access.count)

    def masked_load(self, pointer: Reg, mask: Reg, otherwise: Reg) -> Reg:
        """Load from one pointer or from a vector of them. Masked lanes take `otherwise`."""
        element, lanes = otherwise.element, otherwise.lanes
        kind, pointers = ("gather", f"v{lanes}p0") if pointer.lanes else ("load", "p0")
        name = f"llvm.masked.{kind}.{mangled(element, lanes)}.{pointers}"
        alignment = integer(1)
        loaded = self.call(name, [pointer, alignment, mask, otherwise], element, lanes)
        # LLVM 22 folds a later select on the same mask into the load, and moves the load there,
        # past any store in between. It cannot see through this.
        return self.compute(f"freeze {loaded}", element, lanes)

    def masked_store(self, pointer: Reg, mask: Reg, vector: Reg) -> None:
        name = f"llvm.masked.store.{mangled(vector.element, vector.lanes)}.p0"
        alignment = integer(1)
        self.call(name, [vector, pointer, alignment, mask])

    def emit_load(self, op: Op) -> Sequence[Reg]:
        return self.read_elements(op.access)

    def emit_lookup(self, op: Op) -> Sequence[Reg]:
        (index,), table = op.operands, self.table(op.attrs["table"])
        if self.is_uniform(index):
            return [self.load(self.offset(table, "i32", self.held(index)), "i32")]
        pointers = self.offset(table, "i32", self.vector(index))
        zeros = Reg("zeroinitializer", "i32", self.width)
        return [self.masked_load(pointers, self.mask or self.full_mask(), zeros)]

    def emit_store(self, op: Op) -> None:
        self.write_elements(op.access, [*map(self.vector, op.access.data)])

    def read_elements(self, access: ArrayAccess) -> Sequence[Reg]:
        """Each element is a vector, or a scalar if all lanes read the same one."""
        element, count, at = element_type(access.array.dtype), access.count, self.addresses(access)
        aligned = f", align {access.array.dtype.itemsize}"

        def read_one_lane(offset: Reg | int) -> list[Reg]:
            start = self.offset(at.base, element, offset)
            pointers = [start, *(self.offset(start, element, k) for k in range(1, count))]
            return [self.load(pointer, element, 0, aligned) for pointer in pointers]

        if self.has_stride(at, 0):
            return read_one_lane(0)
        if self.is_one_vector(access, at):
            zero = Reg("zeroinitializer", element, self.width * count)
            if self.mask is None:
                whole = self.load(at.base, element, zero.lanes, aligned)
            else:
                mask = self.permute(self.mask, self.lane_numbers.repeat(count))
                whole = self.masked_load(at.base, mask, zero)
            return [self.permute(whole, range(k, whole.lanes, count)) for k in range(count)]
        if self.mask is not None or count > 1:
            return self.lane_by_lane([at.offsets], [element] * count, read_one_lane)
        if at.steps is None:
            pointers = self.offset(at.base, element, at.offsets)
            unused = Reg("poison", element, self.width)
            return [self.masked_load(pointers, self.full_mask(), unused)]
        lowest, span = int(at.steps.min()), int(np.ptp(at.steps)) + 1
        if span <= self.width:
            # The lanes read neighbours in another order, as in `table[lane ^ 1]`.
            whole = self.load(self.offset(at.base, element, lowest), element, span, aligned)
            return [self.permute(whole, at.steps - lowest)]
        return [self.gather([read_one_lane(int(step))[0] for step in at.steps])]

    def write_elements(self, access: ArrayAccess, elements: Sequence[Reg]) -> None:
        element, count, at = element_type(access.array.dtype), access.count, self.addresses(access)
        aligned = f", align {access.array.dtype.itemsize}"

        def write_one_lane(offset: Reg | int, *scalars: Reg) -> Sequence[Reg]:
            start = self.offset(at.base, element, offset)
            for k, scalar in enumerate(scalars):
                self.store(self.offset(start, element, k) if k else start, scalar, aligned)
            return ()

        data = [x if x.lanes else self.splat(x) for x in elements]
        if self.has_stride(at, 0):
            write_one_lane(0, *(self.extract(vector, self.first_lane()) for vector in data))
        elif self.is_one_vector(access, at):
            whole = self.interleave(data)
            if self.mask is None:
                self.store(at.base, whole, aligned)
            else:
                mask = self.permute(self.mask, self.lane_numbers.repeat(count))
                self.masked_store(at.base, mask, whole)
        elif self.mask is None and at.steps is not None and count == 1:
            for lane, step in enumerate(at.steps):
                write_one_lane(int(step), self.extract(data[0], lane))
        else:
            self.lane_by_lane([at.offsets, *data], [], write_one_lane)

    def interleave(self, vectors: Sequence[Reg]) -> Reg:
        """Lane 0 of each vector, then lane 1 of each, and so on. Their number is a power of two."""
        positions = np.arange(len(vectors) * self.width).reshape(len(vectors), self.width)
        while len(vectors) > 1:  # join them end to end
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [self.permute(a, range(2 * a.lanes), b) for a, b in pairs]
        return self.permute(vectors[0], positions.T.ravel())

    # Atomics

    def emit_fence(self, op: Op) -> None:
        self.do(f"fence {op.attrs['order']}")

    def emit_atomic(self, op: Op) -> Sequence[Reg]:
        access = op.access
        element, at = element_type(access.array.dtype), self.addresses(access)
        # One worker runs a whole block, so shared memory needs no atomic instructions.
        apply = self.shared_atomic if access.array.space == "shared" else self.global_atomic
        if access.array.space == "global":
            self.stop_if_failed()  # this may be a wait for a block that has been stopped
        return self.lane_by_lane(
            [at.offsets, *map(self.vector, access.data)],
            [element] * len(op.results),
            lambda offset, *data: apply(op, self.offset(at.base, element, offset), *data),
        )

    emit_compare_exchange = emit_atomic_load = emit_atomic_store = emit_atomic

    def shared_atomic(self, op: Op, pointer: Reg, *data: Reg) -> Sequence[Reg]:
        dtype = op.access.array.dtype
        old = self.load(pointer, element_type(dtype))
        if op.kind is ops.COMPARE_EXCHANGE:
            expected, new = data
            words = (self.convert("bitcast", x, f"i{dtype.bits}") for x in (old, expected))
            self.store(pointer, self.select(self.binary("icmp eq", *words), new, old))
        elif op.attrs.get("op") in _UPDATES:
            new = self.arithmetic(_UPDATES[op.attrs["op"]], dtype, dtype, [old, *data])
            self.store(pointer, new)
        elif data:
            self.store(pointer, data[0])
        return [old] * len(op.results)

    def global_atomic(self, op: Op, pointer: Reg, *data: Reg) -> Sequence[Reg]:
        dtype = op.access.array.dtype
        element = element_type(dtype)
        order = _ORDERS.get(op.attrs["order"], op.attrs["order"])
        ordered = f"{order}, align {dtype.itemsize}"
        if op.kind is ops.ATOMIC_STORE:
            self.do(f"store atomic {data[0]}, {pointer} {ordered}")
            return ()
        if op.kind is ops.ATOMIC_LOAD:
            return [self.compute(f"load atomic {element}, {pointer} {ordered}", element)]
        if op.kind is ops.COMPARE_EXCHANGE:
            word = f"i{dtype.bits}"
            expected, new = (self.convert("bitcast", x, word) for x in data)
            orders = f"{order} {_FAILURE_ORDERS.get(order, order)}"
            pair = self.compute(f"cmpxchg {pointer}, {expected}, {new} {orders}", f"{{{word}, i1}}")
            old = self.compute(f"extractvalue {pair}, 0", word)
            return [self.convert("bitcast", old, element)]
        name = op.attrs["op"]
        if name in ("min", "max") and dtype.kind == "unsigned":
            name = f"u{name}"
        name = {"exchange": "xchg", "add": "fadd" if dtype.is_float else "add"}.get(name, name)
        return [self.compute(f"atomicrmw {name} {pointer}, {data[0]} {ordered}", element)]
