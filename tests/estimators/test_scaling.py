import numpy as np
import pytest
from scipy import sparse

from pacpair.estimators._network import Network, SparseRows, padded_rows
from pacpair.estimators._scaling import fit_scaling


def scaling_of(x, groups=None):
    return fit_scaling(x, groups, robust=True)


def test_normal_features_get_their_mean_and_deviation():
    x = np.random.default_rng(0).normal([5, -1e6], [0.01, 300], size=(5000, 2))
    center, scale, _ = scaling_of(x)
    np.testing.assert_allclose(scale, [0.01, 300], rtol=0.04)
    np.testing.assert_allclose((center - [5, -1e6]) / scale, 0, atol=0.05)


def test_rows_are_scaled_alike_in_any_blocks(monkeypatch):
    monkeypatch.setattr("pacpair.estimators._scaling._DENSE_BLOCK", 7)
    x = np.random.default_rng(0).uniform(size=(30, 2))
    scaling = scaling_of(x)
    np.testing.assert_allclose(scaling(x, float), (x - scaling.center) / scaling.scale)


def test_gross_outliers_leave_the_scale_alone():
    x = np.random.default_rng(0).normal(size=(1000, 3))
    x[:10, 0] = 1e200
    scaling = scaling_of(x)
    np.testing.assert_allclose(scaling.scale, 1, rtol=0.12)
    assert np.isfinite(scaling(x)).all()


def test_tails_keep_their_order():
    scaling = scaling_of(np.random.default_rng(0).normal(size=(500, 1)))
    assert (np.diff(scaling(np.linspace(-50, 50, 999)[:, None])[:, 0]) > 0).all()


def test_groups_are_scaled_by_their_inner_spread():
    rng, groups = np.random.default_rng(0), np.arange(3000) % 100
    x = rng.normal(size=(3000, 1)) + 1000 * rng.normal(size=(100, 1))[groups]
    assert scaling_of(x, groups).scale == pytest.approx([1], rel=0.1)


def test_sparse_and_dense_features_get_the_same_values():
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=(400, 5)) * (rng.random((400, 5)) < [0, 0.01, 0.4, 0.6, 1])
    dense, stored = scaling_of(x), scaling_of(sparse.csr_matrix(x))
    np.testing.assert_allclose(stored(sparse.csr_matrix(x)).toarray(), dense(x))


def test_one_long_row_does_not_widen_the_others():
    rng = np.random.default_rng(0)
    z = sparse.random_array((500, 4000), density=0.001, random_state=rng).tolil()
    z[0] = 1
    z, network = z.tocsr().astype(np.float32), Network([rng.normal(size=(4000, 1))], [])
    columns, values = padded_rows(z)
    assert values.shape[1] <= 256
    found = [network(SparseRows(columns[row], values[row])) for row in range(1, 9)]
    np.testing.assert_allclose(found, network.outputs(z[1:9]), atol=1e-5)
