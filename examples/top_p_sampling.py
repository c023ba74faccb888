"""Drawing a token from the likeliest ones that together have the probability `p`, with no sort.

Add Gumbel noise to each logit, and the largest is a fair draw from the softmax. If the tokens that
are likelier than that one already hold `p`, it is ruled out with all below it, and the race is run
again. Each round succeeds with a probability of at least `p`.
"""

import math

import numpy as np

import lanewise as lw
from lanewise import block

THREADS = 64


@lw.kernel
def sample(logits, p, seed, tokens):
    """One block for each row. Its logits must not all be minus infinity."""
    row = logits[block.id()]
    mine = block.thread_id(), len(row), block.size()  # the range of this thread's tokens

    def race(floor):
        """The winner among the tokens whose logits are above `floor`."""
        best, winner = lw.f32(-math.inf), 0
        for token in range(*mine):
            if row[token] > floor:
                uniform = max(lw.random.uniform(seed, (token, block.id())), 2**-25)
                score = row[token] - np.log(-np.log(uniform))
                if score > best:
                    best, winner = score, token
        return block.reduce((best, winner), "max")[1]

    def weight_above(floor):
        weight = lw.f32(0)
        for token in range(*mine):
            weight += np.exp(row[token] - top) if row[token] > floor else 0
        return block.reduce(weight)

    top = lw.f32(-math.inf)
    for token in range(*mine):
        top = max(top, row[token])
    top = block.reduce(top, "max")
    allowed = p * weight_above(-math.inf)

    winner = race(-math.inf)
    while row[winner] < top and weight_above(row[winner]) >= allowed:
        winner = race(row[winner])
    if block.thread_id() == 0:
        tokens[block.id()] = winner


def reference(logits, p):
    """Each token's chance."""
    chances = np.exp(logits.astype(np.float64))
    chances /= chances.sum()
    order = np.argsort(-chances)
    likelier = chances[order].cumsum() - chances[order]
    chances[order[likelier >= p]] = 0
    return chances / chances.sum()


def main():
    logits = np.random.default_rng(0).normal(0, 2, 300).astype(np.float32)
    draws, p, device = 1000, 0.7, lw.device()
    tokens = np.empty(draws, np.int32)

    sample.on(device)[draws, THREADS](np.tile(logits, (draws, 1)), p, 2024, tokens)

    # Each count is within four deviations of its mean, and so is zero outside the nucleus.
    counts, expected = np.bincount(tokens, minlength=len(logits)), draws * reference(logits, p)
    assert (abs(counts - expected) <= 4 * np.sqrt(expected)).all()
    kept = np.count_nonzero(expected)
    print(f"{draws} draws from {kept} of {len(logits)} tokens on {device}: agrees with NumPy")


if __name__ == "__main__":
    main()
