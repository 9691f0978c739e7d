import numpy as np
import pytest

from optroute.measure.stats import mixture_quantile


@pytest.mark.parametrize("size", [1, 2, 7, 300])
def test_the_quantile_of_one_shape_is_numpys(size):
    sample = np.random.default_rng(size).lognormal(size=size).round(1)
    for share in (0.5, 0.9, 0.99):
        assert mixture_quantile([sample], [1], share) == pytest.approx(np.quantile(sample, share))


@pytest.mark.parametrize("seed", range(10))
def test_the_quantile_of_a_mixture_holds_that_share_of_its_requests(seed):
    rng = np.random.default_rng(seed)
    weights = rng.dirichlet(np.ones(rng.integers(2, 6)))
    samples = [rng.lognormal(rng.uniform(0, 3), 0.3, rng.integers(300, 2000)) for _ in weights]
    for share in (0.5, 0.9, 0.99):
        found = mixture_quantile(samples, weights, share)
        assert weights @ [np.mean(sample <= found) for sample in samples] == pytest.approx(share, abs=1 / 299)
