"""The selection table's columns, and the models behind its rows."""

import numpy as np
import pytest
from scipy import special

import gaussx as gx
from tests.synthetic import stack_groups

X = gx.datasets.faithful()


def test_table_columns_match_their_definitions():
    selection = gx.select_mixture(X, range(1, 4), ["EEI", "VVV"], random_state=0)
    for row in selection.table:
        model = selection.get_model(row.covariance_type, row.n_components)
        responsibilities, bic = model.predict_proba(X), model.bic(X)
        entropy = special.entr(responsibilities).sum() / len(X)
        expected = [
            model.aic(X),
            bic,
            bic + row.n_parameters * np.log((len(X) + 2) / 24 / len(X)),
            bic - 2 * np.log(responsibilities.max(axis=1)).sum(),
            1 - entropy / np.log(row.n_components) if entropy else 1,
            model.weights_.min(),
        ]
        assert row[-6:] == pytest.approx(expected, abs=1e-4)
        assert row.converged
    with pytest.raises(ValueError, match="no model with covariance_type='EEE'"):
        selection.get_model("EEE", 2)


def test_only_searched_rows_are_converged():
    table = gx.select_mixture(X, range(1, 5), random_state=0).table
    searched = gx.select_mixture(X, range(1, 5), n_init=4, random_state=0).table
    assert all(row.converged for row in searched)
    assert not all(row.converged for row in table)
    optima = {row[:2]: row.log_likelihood for row in searched}
    assert all(row.log_likelihood > optima[row[:2]] - 3 for row in table if row.converged)


def test_small_clusters_of_unequal_scales_are_not_degenerate(rng):
    stds = rng.permuted(np.tile([[0.1], [1], [8]], 4), axis=0)
    rows, _ = stack_groups(
        *(rng.normal(40 * k, stds[k], (n, 4)) for k, n in enumerate([26, 120, 32]))
    )
    selection = gx.select_mixture(rows, range(1, 5), ["EEI", "VVI", "VVV"], random_state=0)
    assert selection.table[0][:2] == ("VVI", 3)
    assert not selection.table[0].degenerate
    assert not selection.best.degenerate_


@pytest.mark.parametrize("family", ["gaussian", "student_t", "von_mises"])
def test_noise_selection_finds_no_component_in_uniform_rows(rng, family):
    rows = rng.uniform(0, 2 * np.pi, (2000, 2))
    best = gx.select_mixture(rows, range(3), family=family, noise=True, random_state=0).best
    assert (best.n_components, best.n_parameters_) == (0, 0)
    assert (best.predict(rows) == -1).all()
    assert best.score(rows) == pytest.approx(-2 * np.log(2 * np.pi), abs=0.02)


@pytest.mark.parametrize(("offset", "step"), [(730, 0.01), (4, 0.05), (-90, 0.001)])
def test_selection_on_differences_of_rounded_values(offset, step, rng):
    # Subtraction leaves rounding errors, so equal multiples of step are not equal floats.
    starts = rng.integers(-300, 300, 900)
    ends = starts + rng.binomial(10, 0.5, len(starts)) - 5
    differences = (offset + step * ends) - (offset + step * starts)
    assert len(np.unique(differences)) > len(np.unique(ends - starts))
    assert gx.select_mixture(differences, random_state=0).best.n_components == 1


def test_selection_on_two_nearly_exact_values():
    values = np.repeat([5.0, 6, 20, 21], [1, 50, 70, 1])
    assert gx.select_mixture(values, random_state=0).best.n_components == 2
