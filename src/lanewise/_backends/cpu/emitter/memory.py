"""Loads, stores, atomics and index checks on the CPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise._backends.cpu.abi import State
from lanewise._backends.cpu.emitter.values import Values
from lanewise._backends.llvm.writer import Reg, element_type, integer, integers, mangled
from lanewise._compiler.ir import Array, ArrayAccess, Function, Op, ops

STATE = Reg("%state", "ptr")
FINISH = "finish"  # the label that ends this worker

_ORDERS = {"relaxed": "monotonic"}
_FAILURE_ORDERS = {"release": "monotonic", "acq_rel": "acquire"}
_UPDATES = {kind.name: kind for kind in (ops.ADD, ops.MIN, ops.MAX, ops.AND, ops.OR, ops.XOR)}


class _Place(NamedTuple):
    """Where each lane's access starts: `base` plus constant `steps`, or else plus `offsets`."""

    base: Reg
    steps: Any
    offsets: Reg


class Memory(Values):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.pointers: dict[Array, Reg] = {}
        self.subgroup = integer(0)
        self.block_number = integer(0, "i64")
        self.sites: dict[Op, int] = {}

    def site(self, op: Op) -> Reg:
        return integer(self.sites.setdefault(op, len(self.sites)), "i64")

    def place(self, access: ArrayAccess) -> _Place:
        array, (index,) = access.array, access.indices
        base, element, steps = self.pointers[array], element_type(array.dtype), self.steps(index)
        start = self.held(index)
        if array.space == "local":
            # Lanes are interleaved, so that a uniform index is one vector access.
            per_subgroup = array.static_shape[0] * self.width
            base = self.offset(base, element, self.binary("mul", self.subgroup, per_subgroup))
            start, own = self.binary("mul", start, self.width), np.arange(self.width)
            if steps is None:
                start = self.binary("add", start, integers(own))
            else:
                steps = steps * self.width + own
        if steps is None:
            return _Place(base, None, start)
        if np.abs(steps).max() >= 1 << 30:  # an inactive lane 0 could be beyond 32 bits
            offsets = self.binary("add", self.splat(start), integers(steps, start.element))
            return _Place(base, None, offsets)
        return _Place(self.offset(base, element, start), steps, integers(steps))

    def has_stride(self, place: _Place, stride: int) -> bool:
        return place.steps is not None and (place.steps == stride * np.arange(self.width)).all()

    def is_one_vector(self, access: ArrayAccess, place: _Place) -> bool:
        maskable = self.mask is None or access.array.dtype.itemsize >= 4
        return maskable and self.has_stride(place, access.count)

    def masked(self, name: str, args: Sequence[Reg], like: Reg, pointer: Reg) -> Reg:
        """One of LLVM's masked loads, stores, gathers and scatters."""
        pointers = f"v{pointer.lanes}p0" if pointer.lanes else "p0"
        full_name = f"llvm.masked.{name}.{mangled(like.element, like.lanes)}.{pointers}"
        if name in ("store", "scatter"):
            return self.call(full_name, args)
        return self.call(full_name, args, like.element, like.lanes)

    def repeated_mask(self, count: int) -> Reg:
        assert self.mask is not None
        return self.permute(self.mask, np.arange(self.width).repeat(count))

    def emit_load(self, op: Op) -> Sequence[Reg]:
        return self.read_elements(op.access)

    def emit_store(self, op: Op) -> None:
        self.write_elements(op.access, [*map(self.vector, op.access.data)])

    def read_elements(self, access: ArrayAccess) -> Sequence[Reg]:
        """Each element is a vector, or a scalar if all lanes read the same one."""
        element, count, place = element_type(access.array.dtype), access.count, self.place(access)
        aligned = f", align {access.array.dtype.itemsize}"

        def run(offset: Reg | int) -> list[Reg]:
            start = self.offset(place.base, element, offset)
            return [
                self.load(self.offset(start, element, k), element, 0, aligned) for k in range(count)
            ]

        if self.has_stride(place, 0):
            return run(0)
        if self.is_one_vector(access, place):
            zero = Reg("zeroinitializer", element, self.width * count)
            if self.mask is None:
                whole = self.load(place.base, element, zero.lanes, aligned)
            else:
                args = place.base, integer(1), self.repeated_mask(count), zero
                whole = self.masked("load", args, zero, place.base)
            return [self.permute(whole, range(k, whole.lanes, count)) for k in range(count)]
        if self.mask is not None or count > 1:
            return self.lane_by_lane([place.offsets], [element] * count, run)
        if place.steps is not None:
            return [self.gather([run(int(step))[0] for step in place.steps])]
        pointers, zero = (
            self.offset(place.base, element, place.offsets),
            Reg("poison", element, self.width),
        )
        return [
            self.masked("gather", [pointers, integer(1), self.full_mask(), zero], zero, pointers)
        ]

    def write_elements(self, access: ArrayAccess, elements: Sequence[Reg]) -> None:
        element, count, place = element_type(access.array.dtype), access.count, self.place(access)
        aligned = f", align {access.array.dtype.itemsize}"

        def run(offset: Reg | int, *scalars: Reg) -> Sequence[Reg]:
            start = self.offset(place.base, element, offset)
            for k, scalar in enumerate(scalars):
                self.store(self.offset(start, element, k), scalar, aligned)
            return ()

        data = [x if x.lanes else self.splat(x) for x in elements]
        if self.has_stride(place, 0):
            run(0, *(self.extract(vector, self.first_lane()) for vector in data))
        elif self.is_one_vector(access, place):
            whole = self.interleave(data)
            if self.mask is None:
                self.store(place.base, whole, aligned)
            else:
                args = whole, place.base, integer(1), self.repeated_mask(count)
                self.masked("store", args, whole, place.base)
        elif self.mask is None and place.steps is not None and count == 1:
            for lane, step in enumerate(place.steps):
                run(int(step), self.extract(data[0], lane))
        else:
            self.lane_by_lane([place.offsets, *data], [], run)

    def interleave(self, vectors: Sequence[Reg]) -> Reg:
        """Lane 0 of each vector, then lane 1 of each, and so on. Their number is a power of two."""
        order = np.arange(len(vectors) * self.width).reshape(len(vectors), -1).T.ravel()
        while len(vectors) > 1:
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [self.permute(a, range(2 * a.lanes), b) for a, b in pairs]
        return self.permute(vectors[0], order)

    # Atomics

    def emit_fence(self, op: Op) -> None:
        self.do(f"fence {op.attrs['order']}")

    def emit_atomic(self, op: Op) -> Sequence[Reg]:
        access = op.access
        element, place = element_type(access.array.dtype), self.place(access)
        # One worker runs a whole block, so shared memory needs no atomic instructions.
        apply = self.shared_atomic if access.array.space == "shared" else self.global_atomic
        if access.array.space == "global":
            self.stop_if_failed()  # this may be a wait for a block that has been stopped
        return self.lane_by_lane(
            [place.offsets, *map(self.vector, access.data)],
            [element] * len(op.results),
            lambda offset, *data: apply(op, self.offset(place.base, element, offset), *data),
        )

    emit_compare_exchange = emit_atomic_load = emit_atomic_store = emit_atomic

    def shared_atomic(self, op: Op, pointer: Reg, *data: Reg) -> Sequence[Reg]:
        dtype = op.access.array.dtype
        old = self.load(pointer, element_type(dtype))
        if op.kind is ops.COMPARE_EXCHANGE:
            words = (self.convert("bitcast", x, f"i{dtype.bits}") for x in (old, data[0]))
            self.store(pointer, self.select(self.binary("icmp eq", *words), data[1], old))
        elif op.attrs.get("op") in _UPDATES:
            self.store(
                pointer, self.arithmetic(_UPDATES[op.attrs["op"]], dtype, dtype, [old, *data])
            )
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
            return [self.convert("bitcast", self.compute(f"extractvalue {pair}, 0", word), element)]
        name = op.attrs["op"]
        if name in ("min", "max") and dtype.kind == "unsigned":
            name = f"u{name}"
        name = {"exchange": "xchg", "add": "fadd" if dtype.is_float else "add"}.get(name, name)
        return [self.compute(f"atomicrmw {name} {pointer}, {data[0]} {ordered}", element)]

    # Failure

    def state(self, field: State) -> Reg:
        return self.offset(STATE, "i64", field.value)

    def stop_if_failed(self) -> None:
        failed = self.compute(
            f"load atomic i64, {self.state(State.FAILED)} monotonic, align 8", "i64"
        )
        self.jump_if(self.binary("icmp ne", failed, 0), FINISH)

    def emit_check_index(self, op: Op) -> None:
        index, size = op.operands
        limit, steps = self.held(size), self.steps(index)
        if (
            steps is not None
            and (self.mask is None or self.is_uniform(index))
            and np.ptp(steps) < 1 << 30
        ):
            for lane in {int(steps.argmin()), int(steps.argmax())}:
                extreme = self.on_lane(index, lane)
                with self.when(self.binary("icmp uge", extreme, limit), then_go_to=FINISH):
                    self.report(op, extreme, limit)
            return
        vector = self.vector(index)
        stray = self.active(self.binary("icmp uge", vector, self.splat(limit)))
        with self.when(self.any_of(stray), then_go_to=FINISH):
            self.report(op, self.extract(vector, self.lowest_lane(self.bits(stray))), limit)

    def report(self, op: Op, index: Reg, size: Reg) -> None:
        words = [self.convert("sext", x, "i64") for x in (index, size)]
        args = ", ".join(map(str, [STATE, self.site(op), *words, self.block_number]))
        self.do(f"call void @lanewise.report({args})")


# Records the first failure of a launch.
REPORT = f"""
define internal void @lanewise.report(ptr %state, i64 %site, i64 %index, i64 %size, i64 %block)
    cold noinline nounwind {{
  %flag = getelementptr i64, ptr %state, i64 {State.FAILED.value}
  %earlier = atomicrmw xchg ptr %flag, i64 1 monotonic
  %first = icmp eq i64 %earlier, 0
  br i1 %first, label %record, label %done
record:
  %details = getelementptr i64, ptr %state, i64 {State.SITE.value}
  %a = insertvalue [4 x i64] poison, i64 %site, 0
  %b = insertvalue [4 x i64] %a, i64 %index, 1
  %c = insertvalue [4 x i64] %b, i64 %size, 2
  %d = insertvalue [4 x i64] %c, i64 %block, 3
  store [4 x i64] %d, ptr %details
  br label %done
done:
  ret void
}}
"""
