import gc
import multiprocessing
import os
import subprocess
import sys

import numpy as np
import pytest
from support import make_kernel, unavailable
from vulkan_support import LOG, new_validation_messages

import lanewise as lw
from lanewise import atomic, block, grid, subgroup
from lanewise._backends.vulkan import abi
from lanewise._backends.vulkan.driver import hardware


@lw.kernel
def step(a, b, k):
    i = grid.thread_id()
    b[i] = a[(i + 77) % len(a)] * 3 + k


def run_python(source, **environment):
    command = [sys.executable, "-c", f"import numpy as np, lanewise as lw\n{source}"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_validation_layer_would_be_heard(vulkan):
    if not LOG.exists():
        unavailable("the Vulkan validation layer is not enabled")
    queue = vulkan._shared.heap.queue
    queue.create(queue.owned_by(queue), "Semaphore", flags=1)  # reserved, and ignored
    assert "VUID-VkSemaphoreCreateInfo-flags-zerobitmask" in new_validation_messages()


def test_lavapipe_has_the_lanes_that_were_asked_for(vulkan):
    bits = os.environ.get("LP_NATIVE_VECTOR_WIDTH")
    if bits is None or "llvmpipe" not in vulkan.description:
        pytest.skip("no width was asked for")
    assert vulkan.subgroup_size == int(bits) // 32


def test_an_emulated_device_is_never_the_default(vulkan):
    ranked = lw.devices()
    assert vulkan in ranked and not vulkan.forward_progress
    after_cpu = ranked.index(vulkan) > ranked.index(lw.device("cpu"))
    assert after_cpu == ("llvmpipe" in vulkan.description)
    assert "llvmpipe" not in lw.empty(1).device.description


def test_launches_run_in_order_without_waiting(vulkan):
    wanted = np.arange(4096, dtype=np.int64)
    a, b = lw.to_device(wanted, vulkan), lw.empty(4096, lw.i64, vulkan)
    kernel = lw.kernel(step.__wrapped__)
    for k in range(300):
        kernel[32, 128](a, b, 2 * k + 1)
        a, b, wanted = b, a, np.roll(wanted, -77) * 3 + 2 * k + 1
    np.testing.assert_array_equal(a.numpy(), wanted)
    assert len(kernel._loaded) == 1


@pytest.mark.parametrize("blocks", [(70_000, 2, 1), (2, 70_000, 1), (1, 2, 140_000)])
def test_grids_past_the_dispatch_limit(vulkan, blocks):
    @lw.kernel
    def kernel(out, sizes):
        atomic.add(out, (block.id(0), block.id(1), block.id(2)), 1)
        if all(block.id(axis) == grid.size(axis) - 1 for axis in lw.static(range(3))):
            lw.store(sizes, 0, (grid.size(0), grid.size(1), grid.size(2)))

    out, sizes = np.zeros(blocks, np.int32), np.zeros(3, np.int64)
    kernel.on(vulkan)[blocks, 1](out, sizes)
    assert (out == 1).all() and tuple(sizes) == blocks


@pytest.mark.parametrize("count", [abi.PUSHED_SLOTS - 2, abi.PUSHED_SLOTS - 1, 60])
def test_more_arguments_than_push_constants_hold(vulkan, count):
    names = ", ".join(f"x{k}" for k in range(count))
    kernel = make_kernel(f"out, {names}", f"lw.store(out, 0, ({names}))")
    outs = [lw.zeros(count, lw.i64, vulkan) for _ in range(5)]
    values = np.random.default_rng(0).integers(2**40, 2**60, (5, count)) | 1
    for out, row in zip(outs, values.tolist(), strict=True):
        kernel[1, 1](out, *row)
    np.testing.assert_array_equal([out.numpy() for out in outs], values)


def test_copies_larger_than_the_staging_buffer(vulkan):
    a = np.random.default_rng(1).integers(0, 256, 40_000_003, np.uint8)
    np.testing.assert_array_equal(lw.to_device(a, vulkan).numpy(), a)
    assert not lw.zeros(len(a), lw.u8, vulkan).numpy().any()


def test_offsets_too_large_for_small_indices(vulkan):
    a, seen = lw.empty((2**15, 2**16 - 1), lw.u8, vulkan), np.zeros(64, np.uint8)
    place = "i = block.thread_id(); row = len(a) - 1 - 500 * i\n"
    make_kernel("a", place + "a[row, 65534] = i + 1")[1, 64](a)
    make_kernel("a, seen", place + "seen[i] = a[row, 65534]").on(vulkan)[1, 64](a, seen)
    assert seen.tolist() == list(range(1, 65))


@pytest.mark.parametrize("threads", [1, 32])
def test_a_uniform_load_that_is_not_taken_touches_no_memory(vulkan, threads):
    body = "out[block.thread_id()] = lw.load(a, (0, block.id() - far), fill=-1)[0]"
    out = np.zeros(threads, np.int32)
    make_kernel("a, far, out", body).on(vulkan)[1, threads](np.ones((1, 4), "i4"), 1 << 28, out)
    assert (out == -1).all()


def test_dropped_arrays_and_kernels_are_freed_after_their_work(vulkan):
    def objects():
        gc.collect()
        lw.synchronize(vulkan)
        return len(vulkan._shared.heap.queue._live)

    out = lw.zeros(256, lw.i64, vulkan)
    step[2, 128](lw.zeros(256, lw.i64, vulkan), out, 0)
    out.numpy()
    before = objects()
    for k in range(4):
        lw.kernel(step.__wrapped__)[2, 128](lw.to_device(np.full(256, k), vulkan), out, 1)
    assert objects() == before and (out.numpy() == 10).all()


def test_exit_with_work_in_flight_is_clean(vulkan):
    source = """
from lanewise._tools.cli.kernels import transpose
a, b = lw.zeros((512, 512), lw.f32, "vulkan"), lw.empty((512, 512), lw.f32, "vulkan")
for _ in range(20):
    transpose[(16, 16), (32, 8)](a, b)
"""
    assert run_python(source) == ""  # the validation layer would list what was leaked


def test_the_subgroup_size_is_pinned_where_the_driver_has_a_choice(vulkan, monkeypatch):
    @lw.kernel
    def kernel(out):
        out[block.thread_id()] = subgroup.reduce(block.thread_id())

    monkeypatch.setattr(hardware.Hardware, "has_one_subgroup_size", False)
    for lanes in vulkan._target.subgroup_sizes:
        out = lw.zeros(2 * lanes, lw.i32, lw.device("vulkan", subgroup_size=lanes))
        kernel[1, 2 * lanes](out)
        sums = np.arange(2 * lanes).reshape(2, lanes).sum(1)
        np.testing.assert_array_equal(out.numpy(), sums.repeat(lanes))
    monkeypatch.setattr(vulkan._shared.hardware.v13, "maxComputeWorkgroupSubgroups", 2)
    with pytest.raises(lw.LaunchError, match="maxComputeWorkgroupSubgroups"):
        kernel.on(vulkan)[1, 256](np.zeros(256, np.int32))


def test_printing_from_many_threads_and_past_the_log(vulkan, capsys, monkeypatch):
    body = "i = grid.thread_id()\nif i % 3:\n    print(i, lw.f32(i) / 4, i < 5, lw.i8(-i))"
    lines = {f"{i} {i / 4} {i < 5} {-i}" for i in range(128) if i % 3}
    make_kernel("", body).on(vulkan)[2, 64]()
    assert sorted(capsys.readouterr().out.splitlines()) == sorted(lines)
    monkeypatch.setattr(abi, "LOG_WORDS", 52)
    monkeypatch.setenv("LANEWISE_CACHE_MIB", "0")  # the cached code has the usual size
    make_kernel("", body).on(vulkan)[2, 64]()
    *kept, last = capsys.readouterr().out.splitlines()
    assert len(lines.intersection(kept)) == len(kept) == 10 and "more than its log holds" in last


def test_the_checker_takes_arrays_on_the_device(vulkan):
    a, b = lw.to_device(np.arange(128), vulkan), lw.zeros(128, lw.i64, vulkan)
    assert step.check("vulkan")[1, 128](a, b, 1).ok
    np.testing.assert_array_equal(b.numpy(), np.roll(np.arange(128), -77) * 3 + 1)


@pytest.mark.parametrize(
    ("feature", "body", "dtype"),
    [
        ("shaderFloat64", "a[0] = lw.f64(a[0]) * 0.1", "f4"),
        ("shaderInt8", "a[0] = lw.i8(a[0]) + lw.i8(a[1])", "i4"),
        ("storageBuffer16BitAccess", "a[0] = a[1]", "f2"),
        ("shaderBufferInt64Atomics", "atomic.add(a, 0, 1)", "i8"),
        ("shaderSharedInt64Atomics", "s = lw.shared(1, a.dtype); atomic.add(s, 0, 1)", "i8"),
    ],
)
def test_a_missing_feature_is_named_at_the_line_that_needs_it(without, feature, body, dtype):
    with pytest.raises(lw.CompileError, match=feature) as raised:
        make_kernel("a", body).on(without(feature))[1, 1](np.zeros(2, dtype))
    assert body in str(raised.value)


def test_optional_features_have_substitutes(without):
    @lw.kernel
    def kernel(a, out, total):
        t, tile = block.thread_id(), lw.shared(256, a.dtype)
        lw.store(tile, 4 * t, lw.load(a, 4 * t, 4))
        block.sync()
        x = lw.i32(sum(lw.load(tile, 4 * (63 - t), 4)))
        out[t] = subgroup.reduce(x) + subgroup.shuffle_up(x, 1)
        atomic.add(total, 0, x)

    device = without(
        *("workgroupMemoryExplicitLayout", "shaderBufferFloat32AtomicAdd", "reduce", "shuffle_up")
    )
    a, out, total = np.arange(256, dtype=np.int16), np.zeros(64, np.int32), np.zeros(1, np.float32)
    kernel.on(device)[1, 64](a, out, total)
    x = a.reshape(64, 4).sum(1)[::-1].reshape(-1, device.subgroup_size)
    assert out.tolist() == (x.sum(1)[:, None] + np.c_[x[:, 0], x[:, :-1]]).ravel().tolist()
    assert total[0] == a.sum()


def test_a_device_without_a_required_feature_is_refused_by_name(vulkan):
    lesser = hardware.Hardware(vulkan._shared.hardware.handle)
    lesser.features -= {"bufferDeviceAddress"}
    with pytest.raises(lw.DeviceError, match="lacks the Vulkan features bufferDeviceAddress"):
        lesser.target()


@pytest.mark.parametrize(
    ("action", "error", "cause"),
    [
        (lambda: lw.device("vulkan:99"), lw.DeviceError, "no device vulkan:99"),
        (lambda: lw.device("vulkan", subgroup_size=12), lw.DeviceError, "not 12"),
        (lambda: lw.empty(1 << 50, lw.u8, "vulkan"), lw.DeviceError, "cannot be allocated"),
        (lambda: lw.empty(1 << 70, lw.u8, "vulkan"), lw.DeviceError, "maxBufferSize"),
        (lambda: np.from_dlpack(lw.empty(1, lw.u8, "vulkan")), BufferError, r"\.numpy\(\)"),
        (lambda: step.on("vulkan")[1, 1, 1](*np.zeros((2, 1)), 1), lw.LaunchError, "no stream"),
        (
            lambda: step[1, 1](np.zeros(1), lw.empty(1, lw.f64, "vulkan"), 1),
            lw.LaunchError,
            "`b` of `step` is on vulkan:0, but `a` is on cpu",
        ),
    ],
)
def test_misuse_is_an_error(vulkan, action, error, cause):
    with pytest.raises(error, match=cause):
        action()


@pytest.mark.parametrize(
    ("setup", "reason"),
    [("import sys; sys.modules['vulkan'] = None", "lanewise[vulkan]"), ("", "no Vulkan driver")],
)
def test_absence_has_a_reason(vulkan, tmp_path, setup, reason):
    source = f"{setup}\ntry: lw.device('vulkan')\nexcept lw.DeviceError as error: print(error)"
    assert reason in run_python(source, VK_DRIVER_FILES=str(tmp_path / "absent.json"))


def allocate_and_exit():
    try:
        lw.zeros(1, lw.f32, "vulkan")
    except lw.DeviceError as error:
        os._exit(0 if "spawn" in str(error) else 1)
    os._exit(2)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_an_error(vulkan):
    lw.zeros(1, lw.f32, vulkan)
    child = multiprocessing.get_context("fork").Process(target=allocate_and_exit)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_subgroups_may_sync_unequally_often(vulkan):
    @lw.kernel
    def count(out):
        seen = lw.shared(block.size(), lw.i32)
        thread = block.thread_id()
        seen[thread] = 0
        for _ in range(subgroup.count() - subgroup.id()):
            subgroup.sync()
            seen[thread ^ 1] += 1
        block.sync()
        out[thread] = seen[block.size() - 1 - thread]

    out = np.zeros(256, np.int32)
    count.on(vulkan)[1, 256](out)
    np.testing.assert_array_equal(out, np.arange(256) // vulkan.subgroup_size + 1)
