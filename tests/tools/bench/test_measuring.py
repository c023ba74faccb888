"""That the benchmark lets no wrong result be timed, and that its peers are right."""

import functools
import importlib.util
import math

import numpy as np
import pytest
from ops_support import is_slow

import lanewise as lw
from lanewise._tools.bench import measure
from lanewise._tools.bench.contenders import PEERS, Contender, DeviceCopy, Lanewise, load_peers
from lanewise._tools.bench.jobs import FULL_SIZE, Job, listed_jobs, neighbourhoods, product_jobs
from lanewise._tools.bench.references import Reference
from lanewise._tools.bench.workspace import Workspace, as_numpy

CPU = lw.device("cpu")
JOBS = listed_jobs(14)
ONE_OF_EACH = list({(job.operation, len(job.shape)): job for job in reversed(JOBS)}.values())
(NUMPY,), _ = load_peers(["NumPy"], CPU)


@pytest.fixture(autouse=True)
def few_repeats(monkeypatch):
    monkeypatch.setattr(measure, "_REPEATS", 1)


def trial(job, device=CPU):
    return measure.Trial(job, Workspace(device, [job]))


class Spoiled(Contender):
    """NumPy, followed by `spoil(arrays)`."""

    def __init__(self, spoil):
        self.spoil = spoil

    def bind(self, job, arrays, configuration):
        run = NUMPY.bind(job, arrays, NUMPY.configurations(job)[0])
        return lambda: (run(), self.spoil(*arrays.converted(as_numpy)))[0]


@pytest.mark.parametrize("job", ONE_OF_EACH, ids=lambda job: job.name)
def test_one_wrong_element_is_found(job):
    def spoil(a, out, mask, indices):
        flat = out.reshape(-1)
        flat[flat.size // 3] += 0.02 * max(abs(float(flat[flat.size // 3])), 1)

    assert trial(job).measure(Spoiled(lambda *_: None)).seconds
    timing = trial(job).measure(Spoiled(spoil))
    assert timing.seconds is None and timing.error.startswith("1 of ")


@pytest.mark.parametrize("job", ONE_OF_EACH, ids=lambda job: job.name)
def test_an_earlier_contenders_result_does_not_pass_for_ones_own(job):
    class Idle(Contender):
        def bind(self, job, arrays, configuration):
            return lambda: len(shared.reference.expected)

    shared = trial(job)
    assert shared.measure(NUMPY).seconds
    size = shared.reference.expected.size
    assert shared.measure(Idle(CPU)).error == f"{size} of {size} values are wrong"


@pytest.mark.parametrize("index", [-1, 256, "another's"])
def test_a_wrong_index_is_found(index):
    def spoil(a, out, mask, indices):
        indices[2, 0] = indices[2, 1] if index == "another's" else index

    assert "indices are wrong" in trial(Job("topk", lw.f32, (4, 256))).measure(Spoiled(spoil)).error


@pytest.mark.parametrize(
    "job",
    [
        Job("matmul", lw.bf16, (300, 40, 50)),
        Job("matmul", lw.f8e4m3, (300, 40, 50), is_transposed=True),
        Job("attention", lw.bf16, (2, 2, 300, 32), is_causal=True),
    ],
    ids=lambda job: job.name,
)
def test_a_product_is_compared_in_some_rows_and_finite_in_all(job):
    product = trial(job)
    assert product.measure(Lanewise(CPU)).error is None
    right = product.arrays.out.numpy()
    for row, change in [(61, 1), (299, 1), (5, np.nan)]:
        wrong = right.copy()
        wrong.reshape(-1, *wrong.shape[-2:])[-1, row, 7] += change
        assert product.reference.fault(wrong).startswith("1 of ")


def test_ties_may_be_broken_either_way_but_not_by_repeating_an_index():
    ones = np.ones((1, 32), "f4")
    reference = Reference(Job("topk", lw.f32, ones.shape), [ones])
    assert reference.fault(ones[:, :8], np.arange(31, 23, -1)[None]) is None
    assert reference.fault(ones[:, :8], np.zeros((1, 8), int))


def test_references_agree_with_the_definitions_across_pieces():
    n = (1 << 20) + 3
    scan = trial(Job("cumsum", lw.f32, (n,)))
    assert np.array_equal(scan.reference.expected, scan.inputs[0].cumsum(dtype="f8"))
    assert len(np.unique(scan.inputs[0])) > 400
    transform = trial(Job("hadamard", lw.f32, (3, 32)))
    matrix = [[(-1) ** (i & j).bit_count() for j in range(32)] for i in range(32)]
    assert np.allclose(transform.reference.expected, transform.inputs[0] @ matrix)


def test_the_fastest_right_configuration_counts(monkeypatch):
    class Mixed(Contender):
        def configurations(self, job):
            return [{"kind": kind} for kind in ("slow", "broken", "wrong", "fast")]

        def bind(self, job, arrays, configuration):
            kind = configuration["kind"]
            if kind == "broken":
                raise ValueError("it does not fit")
            run = functools.partial(int if kind == "wrong" else NUMPY.bind(job, arrays, {}))
            run.seconds = {"slow": 3.0, "wrong": 1.0, "fast": 2.0}[kind]
            return run

    monkeypatch.setattr(measure, "median_seconds", lambda run, *_: run.seconds)
    timing = trial(Job("sum", lw.f32, (100,))).measure(Mixed(CPU))
    assert (timing.seconds, timing.configuration, timing.error) == (2.0, "kind=fast", None)
    assert timing.tuning["kind=broken"] == "ValueError: it does not fit"
    assert timing.tuning["kind=wrong"] == "1 of 1 values are wrong"


def test_bytes_are_those_read_and_written():
    compact = trial(Job("compact", lw.f32, (1000,)))
    assert compact.measure(NUMPY).bytes == 5000 + 4 * compact.inputs[1].sum()
    assert trial(Job("topk", lw.f32, (2, 256))).measure(NUMPY).bytes == 2 * (1024 + 8 * 12)


def test_the_copy_is_right(device):
    timing = trial(Job("copy", lw.f16, (5001,), offset=1), device).measure(DeviceCopy(device))
    assert timing.error is None and timing.bytes == 4 * 5001 and timing.seconds > 0


@pytest.mark.parametrize("name", PEERS)
def test_each_peer_is_right_at_every_job(name, device, monkeypatch):
    peers, missing = load_peers([name], device)
    if missing:
        pytest.skip(missing[name])
    (peer,), jobs = peers, JOBS + product_jobs(20, is_slow(device))
    jobs, workspace = filter(peer.takes, jobs), Workspace(device, jobs)
    configurations = peer.configurations
    if name == "Triton":  # each takes seconds to compile
        monkeypatch.setattr(peer, "configurations", lambda job: configurations(job)[:1])
    timings = [measure.Trial(job, workspace).measure(peer) for job in jobs if configurations(job)]
    assert timings and [timing.error for timing in timings if timing.error] == []


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="triton is not installed")
def test_tritons_kernels_compile_with_no_gpu(monkeypatch, tmp_path):
    from lanewise._tools.bench.peers.triton import Triton

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    peer = object.__new__(Triton)
    peer.device, peer.capability = CPU, 90
    for job in ONE_OF_EACH:
        for build, arguments in list(peer.builds(job))[:1]:
            assert "ld.global.v" in build(*arguments).asm["ptx"]
    *_, product, odd, fp8, unmasked, causal = product_jobs(FULL_SIZE, is_slow=False)[:-6]
    for job in (product, odd, fp8, unmasked, causal):
        build, arguments = next(peer.builds(job))
        ptx = build(*arguments).asm["ptx"]
        assert "mma" in ptx and ("cp.async.bulk.tensor" in ptx) == (job is not odd)


def test_a_sweep_holds_each_size_against_the_nearest_listed_one():
    listed = listed_jobs(FULL_SIZE)
    nearest = {x: job for job, around in neighbourhoods(listed).items() for x in around}
    assert not nearest.keys() & set(listed)
    sorts = {x.shape[1]: job.shape[1] for x, job in nearest.items() if x.operation == "sort"}
    assert [sorts[width] for width in (33, 100, 257, 1000, 32769)] == [32, 256, 256, 1024, 1024]
    assert nearest[Job("transpose", lw.u8, (16383, 16385))].shape == (16381, 12289)
    assert all(math.log2(x.shape[1]) % 1 == 0 for x in nearest if x.operation == "hadamard")
    assert {job for x, job in nearest.items() if x.offset} == set(listed)
