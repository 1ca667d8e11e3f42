import numpy as np
import pandas as pd
import polars as pl
import pytest

import gaussx as gx
from tests import real_data
from tests.synthetic import make_clusters, make_two_blocks


def run_selection(X, **options):
    return gx.select_mixture(X, random_state=0, **options)


# From mclust's documentation (Scrucca, Fraley and Raftery), whose BIC has the opposite sign.
@pytest.mark.parametrize(
    ("name", "scale", "options", "published_bic"),
    [
        ("datasets/faithful", 1, {}, 2314.316),
        ("MASS/galaxies", 1e-3, {}, 441.6122),
        ("datasets/iris", 1, {}, 561.7285),
        ("datasets/iris", 1, {"n_components": 3, "covariance_types": "VVV"}, 580.8396),
    ],
)
def test_select_mixture_matches_or_beats_published_bic(name, scale, options, published_bic):
    X = real_data.load_table(name) * scale
    selection = run_selection(X, **options)
    assert selection.best.bic(X) == pytest.approx(selection.table[0].score)
    assert selection.best.bic(X) <= published_bic + 1e-3
    assert selection.best.converged_
    assert not selection.best.degenerate_


@pytest.mark.parametrize("n_columns", [1, 2])
@pytest.mark.parametrize("seed", range(3))
def test_select_mixture_chooses_one_component_for_rounded_gaussian(n_columns, seed):
    X = np.round(np.random.default_rng(6 + seed).normal(0, 1.5, (500, n_columns)))
    assert run_selection(X).best.n_components == 1


@pytest.mark.parametrize("seed", range(6))
def test_select_mixture_does_not_collapse_on_geyser_ties(seed):
    selection = gx.select_mixture(real_data.load_table("MASS/geyser"), random_state=seed)
    assert selection.best.converged_
    assert min(component.std[1] for component in selection.best.distribution_.components) > 0.03
    degenerate = [row.degenerate for row in selection.table]
    assert degenerate == sorted(degenerate)


@pytest.mark.filterwarnings("ignore:The best model has 5")
@pytest.mark.parametrize("criterion", ["bic", "icl", "heldout"])
@pytest.mark.parametrize("family", ["gaussian", "student_t"])
def test_select_mixture_finds_true_component_count(criterion, family):
    X, _, _ = make_clusters(1, 2000, separation=12)
    selection = run_selection(
        X,
        n_components=range(1, 6),
        covariance_types=["full", "tied"],
        criterion=criterion,
        family=family,
    )
    [true_model_row] = [row for row in selection.table if row[:2] == ("full", 3)]
    # The held-out score does not penalize redundant components, so they can be selected by chance.
    assert true_model_row.score - selection.table[0].score <= (12 if criterion == "heldout" else 0)
    assert selection.best.covariance_type == "full"
    assert selection.best.lower_bound_ == pytest.approx(selection.best.score(X))


def test_selection_scores_match_criterion_definitions():
    X = gx.datasets.faithful()
    aic, icl = (
        run_selection(X, n_components=2, covariance_types="full", criterion=c)
        for c in ("aic", "icl")
    )
    assert aic.table[0].score == pytest.approx(aic.best.aic(X))
    overlap = -2 * np.log(icl.best.predict_proba(X).max(axis=1)).sum()
    assert icl.table[0].score == pytest.approx(icl.best.bic(X) + overlap)


@pytest.mark.parametrize("weight", [1 / 272, 1e-9])
def test_heldout_score_uses_row_count_for_relative_weights(weight):
    X = gx.datasets.faithful()
    options = {"n_components": [1, 2, 3, 4], "covariance_types": "full", "criterion": "heldout"}
    unweighted = run_selection(X, **options).table[0]
    weighted = run_selection(X, sample_weight=np.full(len(X), weight), **options).table[0]
    assert weighted.n_components == unweighted.n_components
    assert weighted.score == pytest.approx(unweighted.score)


@pytest.mark.parametrize("row", range(4))
def test_heldout_split_requires_positive_weight_on_both_sides(row):
    with pytest.raises(ValueError, match="more rows of positive sample_weight"):
        run_selection(np.eye(4), n_components=1, criterion="heldout", sample_weight=np.eye(4)[row])


def test_select_mixture_supports_von_mises():
    rng = np.random.default_rng(0)
    hours = np.r_[rng.normal(0, 1, 300), rng.normal(12, 1, 200)][:, None] % 24
    assert run_selection(hours, family="von_mises", period=24).best.n_components == 2


def test_select_mixture_supports_weights_missing_values_chunks_and_names():
    X, _, _ = make_clusters(1, 600, separation=12)
    X[::7, 1], weights = np.nan, np.arange(600) % 3
    options = {"n_components": range(1, 6), "covariance_types": ["VVV", "VVI"]}
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    weighted = run_selection(frame, sample_weight=weights, **options)
    chunked = run_selection(np.array_split(X.repeat(weights, axis=0), 3), **options)
    assert weighted.table[0][:3] == pytest.approx(chunked.table[0][:3])
    assert list(weighted.best.feature_names_in_) == ["a", "b", "c"]


@pytest.mark.parametrize("n_components", [(1, 2), (4, 5)])
def test_select_mixture_warns_if_best_count_is_at_range_boundary(n_components):
    with pytest.warns(UserWarning, match="edge of the range"):
        run_selection(
            make_clusters(1, separation=12)[0], n_components=n_components, covariance_types="full"
        )


def test_selection_table_prints_and_converts_to_frames(capsys):
    selection = run_selection(gx.datasets.faithful(), n_components=range(1, 5), verbose=1)
    assert "bic" in capsys.readouterr().err
    assert repr(selection).splitlines()[3].split()[:3] == ["EEE", "3", "2314.30"]
    assert len(selection.table.to_string().splitlines()) == 57
    for frame in (selection.table.to_frame(), pl.DataFrame(selection.table)):
        assert frame.shape == (56, 13)
        assert frame["covariance_type"][0] == "EEE"


def test_select_mixture_is_independent_of_thread_count():
    X, tables = make_clusters(1, 1500)[0], []
    for n_threads in (1, 3):
        with gx.threads(n_threads):
            tables.append(run_selection(X, n_components=range(1, 6)).table)
    assert tables[0] == tables[1]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_select_mixture_skips_counts_above_distinct_row_count():
    selection = run_selection(np.repeat([[0.0], [1.0], [1.5], [3.0]], 20, axis=0))
    assert max(row.n_components for row in selection.table) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "BIC"}, "criterion must be one of"),
        ({"family": "cauchy"}, "family must be one of"),
        ({"n_components": []}, "must not be empty"),
        ({"n_components": [0, 1]}, "n_components must be an integer"),
        ({"covariance_types": ["VVV", "XYZ"]}, "not 'XYZ'"),
        ({"covariance_types": "E"}, "is for one column"),
        ({"period": 24}, "only to family='von_mises'"),
    ],
)
def test_select_mixture_rejects_invalid_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        run_selection(gx.datasets.faithful(), **options)


@pytest.mark.parametrize(("std", "n_rows"), [(0.6, 2000), (0.8, 5000), (1, 500), (1, 200_000)])
def test_select_mixture_does_not_treat_coarse_rounding_as_clusters(std, n_rows):
    selection = run_selection(np.round(np.random.default_rng(0).normal(0.2, std, (n_rows, 1))))
    assert selection.best.n_components == 1
    assert all(
        row.degenerate for row in selection.table if row.score < selection.table[0].score - 1e-6
    )


@pytest.mark.parametrize("shape", [(30, 5), (40, 8)])
def test_select_mixture_does_not_overfit_small_gaussian_sample(shape):
    X, held_out = np.random.default_rng(1).normal(size=(2, *shape))
    assert run_selection(X).best.score(held_out) > -2 * shape[1]


def test_select_mixture_finds_clusters_despite_outlier():
    X = np.vstack([*make_two_blocks(0, 2, 300), [[500, 500]]])
    with pytest.warns(gx.DegenerateFitWarning, match="Component 2 holds only one row"):
        selection = run_selection(X, covariance_types="full")
    assert selection.best.weights_ * 601 == pytest.approx([300, 300, 1])


@pytest.mark.parametrize("total_weight", [1, 1e-9, 3])
def test_selection_bic_uses_row_count_for_relative_weights(total_weight):
    X, weights = np.vstack(make_two_blocks(0, 2, 300)), np.full(600, total_weight / 600)
    selection = run_selection(X, covariance_types="full", sample_weight=weights)
    assert selection.best.n_components == 2
    assert selection.table[0].score == pytest.approx(selection.best.bic(X))
    assert selection.table[0].score == pytest.approx(selection.best.bic(X, sample_weight=weights))


@pytest.mark.filterwarnings("ignore::gaussx.DegenerateFitWarning")
@pytest.mark.parametrize("seed", range(3))
def test_select_mixture_is_unchanged_by_indicator_columns(seed):
    X = gx.datasets.faithful()
    indicators = np.eye(3)[np.random.default_rng(seed).integers(3, size=len(X))]
    selection = gx.select_mixture(np.c_[X, indicators], covariance_types=["full"], random_state=0)
    assert selection.best.n_components == 2
    assert abs(np.corrcoef(selection.best.predict(np.c_[X, indicators]), X[:, 0] > 3)[0, 1]) > 0.95


# The held-out score does not penalize redundant components, so selection may warn about them.
ignore_redundant_component_warnings = pytest.mark.filterwarnings(
    "ignore:.*(edge of the range|fewer components)"
)


@ignore_redundant_component_warnings
@pytest.mark.parametrize("seed", range(4))
def test_heldout_selection_retains_tied_cluster(seed):
    x = np.r_[np.zeros(300), np.random.default_rng(seed).normal(50, 5, 500)]
    best = run_selection(x, n_components=range(1, 4), criterion="heldout").best
    assert best.weights_[0] == pytest.approx(3 / 8)
    assert best.covariances_.ravel()[0] < 0.01


@ignore_redundant_component_warnings
@pytest.mark.parametrize("seed", range(4))
def test_heldout_selection_splits_counts_into_observations(seed):
    counts = np.array([30, 300, 1200, 1950, 1500, 600, 1500, 1950, 1200, 300, 30]) + seed
    selection = run_selection(np.arange(11.0), sample_weight=counts, criterion="heldout")
    assert selection.table[0].score < min(row.score for row in selection.table if row[1] == 1) - 100
