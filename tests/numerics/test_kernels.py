import jax
import numpy as np
import pytest
from scipy import stats

from rrbayes.numerics.multinomial import cell_counts
from rrbayes.numerics.short_axes import eigh
from rrbayes.running.precision import float64


@pytest.mark.parametrize("size", [1, 2, 3, 4, 5])
@float64
def test_batched_eigh_matches_lapack_on_badly_scaled_and_tied_matrices(size):
    rng = np.random.default_rng(size)
    turns = np.linalg.qr(rng.normal(size=(200, size, size)))[0]
    spectra = rng.normal(size=(200, size)) * 10.0 ** rng.integers(-12, 4, (200, size))
    matrices = turns * spectra[:, None] @ turns.mT
    matrices[:3] = np.zeros((size, size)), np.eye(size), np.ones((size, size))
    values, vectors = map(np.array, jax.jit(jax.vmap(eigh))(matrices))
    scale = np.abs(matrices).max((1, 2))[:, None] + 1e-300
    np.testing.assert_allclose(values / scale, np.linalg.eigvalsh(matrices) / scale, atol=1e-14)
    rebuilt = vectors * values[:, None] @ vectors.mT
    np.testing.assert_allclose((rebuilt - matrices) / scale[..., None], 0, atol=1e-14)
    np.testing.assert_allclose(vectors.mT @ vectors - np.eye(size), 0, atol=1e-14)


@pytest.mark.parametrize("n", [3, 40, 1000, 1_000_000])
@float64
def test_cell_counts_are_multinomial(n):
    chances, draws = np.array([0.7, 0, 0.001, 0.2, 0.099, 0]), 40_000
    keys = jax.random.split(jax.random.key(n), draws)
    counts = np.array(jax.jit(jax.vmap(cell_counts, (0, None, None)))(keys, float(n), chances))
    assert (counts.sum(1) == n).all()
    assert not counts[:, chances == 0].any()
    # Sums of cells are binomial too, which tests their dependence.
    for cells in ([0], [2], [3], [4], [0, 4], [2, 3]):
        law, found = stats.binom(n, chances[cells].sum()), np.sort(counts[:, cells].sum(1))
        values = np.unique(found)
        gap = np.abs(np.searchsorted(found, values, "right") / draws - law.cdf(values)).max()
        assert gap < stats.kstwo(draws).isf(1e-4)
