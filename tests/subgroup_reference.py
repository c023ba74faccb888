"""What each subgroup operation gives on each lane, by plain NumPy loops."""

import numpy as np

UFUNCS = {
    "add": np.add,
    "mul": np.multiply,
    "min": np.fmin,
    "max": np.fmax,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def identity(op, dtype):
    floats = dtype.kind == "f"
    if op == "min":
        return np.inf if floats else np.iinfo(dtype).max
    if op == "max":
        return -np.inf if floats else np.iinfo(dtype).min
    return ~dtype.type(0) if op == "and" else int(op == "mul")


def _mask(flags):
    return sum(1 << lane for lane, flag in enumerate(flags) if flag)


def _tile(name, args):
    """The result on one tile, whose lanes' values are the arrays in `args`."""
    family, _, op = name.rpartition("_")
    x = args[0]
    if family in ("reduce", "reduce_all"):
        return [UFUNCS[op].reduce(x, dtype=x.dtype)] * len(x)
    if family in ("inclusive", "exclusive"):
        scan = UFUNCS[op].accumulate(x, dtype=x.dtype)
        return scan if family == "inclusive" else [identity(op, x.dtype), *scan[:-1]]
    if family == "segmented_reduce":
        heads = [max(h for h in range(i + 1) if h == 0 or args[1][h]) for i in range(len(x))]
        return [UFUNCS[op].reduce(x[h : i + 1], dtype=x.dtype) for i, h in enumerate(heads)]
    if family == "lanemask":
        compare = {"lt": np.less, "le": np.less_equal, "eq": np.equal}
        compare |= {"gt": np.greater, "ge": np.greater_equal}
        return [_mask(compare[op](np.arange(32), lane)) for lane in x]
    lanes = range(len(x))
    rules = {
        "shuffle": lambda i: x[args[1][i] % len(x)],
        "broadcast": lambda i: x[args[1]],
        "broadcast_first": lambda i: x[0],
        "shuffle_xor": lambda i: x[(i ^ args[1]) % len(x)],
        "shuffle_up": lambda i: x[i - args[1] if i - args[1] in lanes else i],
        "shuffle_down": lambda i: x[i + args[1] if i + args[1] in lanes else i],
        "all_true": lambda i: int(x.all()),
        "any_true": lambda i: int(x.any()),
        "all_equal": lambda i: int((x == x[0]).all()),
        "ballot": lambda i: _mask(x),
        "ballot_first_n": lambda i: _mask(x[: args[1]]),
    }
    return [rules[name](i) for i in lanes]


def expected(name, args, threads, size):
    """The result of `subgroup.<name>(*args)` on each of `threads` threads, as a list."""
    if name in ("elect", "invocation_id"):
        return [int(i % size == 0) if name == "elect" else i % size for i in range(threads)]
    if name.endswith("_tiled"):
        name, args, size = name.removesuffix("_tiled"), args[:-1], 1 << args[-1]
    results = []
    with np.errstate(all="ignore"):
        for start in range(0, threads, size):
            own = [x[start : start + size] if isinstance(x, np.ndarray) else x for x in args]
            results += list(_tile(name, own))
    return results
