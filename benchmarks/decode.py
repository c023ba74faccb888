"""`examples/paged_decode.py` on a large cache, as a share of a copy's bandwidth.

python benchmarks/decode.py
"""

import runpy
import statistics
from pathlib import Path

import torch

import lanewise as lw
from lanewise._jit.timer import median_seconds

BATCH, HEADS, KEY_HEADS, TOKENS, PAGE, WIDTH, PARTS = 32, 64, 8, 4096, 16, 128, 4


def reference(queries, pages, table):
    keys, values = (x[table.long()].flatten(1, 2).transpose(1, 2).float() for x in pages)
    scores = queries.float().view(BATCH, KEY_HEADS, -1, WIDTH) @ keys.mT * WIDTH**-0.5
    return (scores.softmax(-1) @ values).view(queries.shape)


def main():
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "paged_decode.py"))
    device, count = lw.device("cuda"), BATCH * TOKENS // PAGE
    queries = torch.randn(BATCH, HEADS, WIDTH, device="cuda").bfloat16()
    pages = torch.randn(2, count, PAGE, KEY_HEADS, WIDTH, device="cuda").bfloat16()
    table = torch.randperm(count, device="cuda").int().view(BATCH, -1)
    lengths = torch.full((BATCH,), TOKENS, device="cuda", dtype=torch.int32)
    cache = example["Cache"](*pages.transpose(2, 3), table, lengths)
    plan = example["Plan"](HEADS // KEY_HEADS, PAGE, WIDTH)
    totals = torch.empty(BATCH, PARTS, HEADS, WIDTH, device="cuda")
    peaks, masses = torch.empty(2, BATCH, HEADS, PARTS, device="cuda")
    out, spare = torch.full_like(queries, torch.nan), torch.empty_like(pages)

    def decode():
        example["attend"][(KEY_HEADS, PARTS, BATCH), 32](
            queries, cache, totals, peaks, masses, plan
        )
        example["merge"][(HEADS, BATCH), WIDTH](totals, peaks, masses, out)

    decode()
    expected = reference(queries, pages, table)
    assert (out - expected).norm() < 1e-2 * expected.norm()
    runs = decode, lambda: spare.copy_(pages)
    rounds = [[median_seconds(run, device, 7) for run in runs] for _ in range(3)]
    own, copy = map(statistics.median, zip(*rounds, strict=True))
    share = copy / 2 / own  # a copy also writes each byte
    print(f"{device.description}: {own * 1e6:.0f} µs, {share:.0%} of a copy's bandwidth")


if __name__ == "__main__":
    main()
