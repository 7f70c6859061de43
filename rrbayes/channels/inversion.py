"""Weights that undo a design on average, and the variance that they leave."""

import numpy as np

from rrbayes.numerics.arrays import Leaf, namespace
from rrbayes.numerics.mixtures import em_step

_EM_STEPS = 300
# An answer that nobody gave, though this many should have, is one that always went with a skip.
_MOST_MISSED = 5


def unbiased_weights(chances: np.ndarray) -> np.ndarray:
    """Weights r [states, settings, answers] with E[r_s | true state] = 1 if it is s, else 0.

    They invert a square design. With more answers than states they are the least variable such
    weights at equal shares.
    """
    matrices = chances.transpose(1, 0, 2)
    root = np.sqrt(np.maximum(matrices.mean(1, keepdims=True), 1e-300))
    return np.linalg.pinv(matrices / root, rtol=1e-9).transpose(2, 0, 1) / root[:, 0]


def weights_with_skips(
    chances: np.ndarray, tally: np.ndarray, is_complete: np.ndarray
) -> np.ndarray | None:
    """Such weights for the whole sample, where the settings that are not complete lack an answer.

    Each is the likeliest shares plus the answer's influence on them, so their mean is one Newton
    step on, and may leave [0, 1]. They hold even if skipping depends on the other answers.
    """
    states, given = len(chances), tally > 0
    shares = np.full(states, 1 / states)
    for _ in range(_EM_STEPS):
        shares = em_step(shares, chances[:, given].T, tally[given])
    shares = np.maximum(shares, 1e-9)
    answers = np.tensordot(shares, chances, 1)
    expected = answers * (tally.sum(1) * is_complete)[:, None]
    if not expected.any() or (expected[~given] > _MOST_MISSED).any():
        return None
    scores = (chances / np.maximum(answers, 1e-300)).reshape(states, -1)
    # Half a respondent for each answer keeps the information regular where some are empty.
    counts = (tally + expected / expected.sum() * tally.shape[1] / 2).ravel() / tally.sum()
    inverse = np.linalg.pinv(scores * counts @ scores.T, hermitian=True)
    inverse -= np.outer(inverse.sum(0), inverse.sum(0)) / inverse.sum()  # shares add up to 1
    return (shares[:, None] + inverse @ scores).reshape(chances.shape)


def device_variance(members: Leaf, weights: Leaf, chances: Leaf, mix: Leaf = None) -> Leaf:
    """The variance of each event's weight outside it and in it, [2, events, settings].

    `members` marks the events' states. Weights that hold only for a `mix` of settings get its mean.
    """
    xp = namespace(members, weights)
    squares = xp.einsum("ega,sga->esg", xp.tensordot(members, weights, 1) ** 2, chances)
    if mix is not None:
        squares = xp.broadcast_to(squares @ mix[:, None], squares.shape)
    sides = xp.stack([1 - members, members])
    sides /= xp.maximum(sides.sum(2, keepdims=True), 1e-300)
    return xp.maximum(xp.einsum("kes,esg->keg", sides, squares - members[..., None] ** 2), 0)
