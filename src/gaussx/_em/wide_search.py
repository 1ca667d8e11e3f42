"""Search in cheaper models, for data on which one iteration costs as much as their search."""

from collections.abc import Sequence

from gaussx._core.arrays import Integers
from gaussx._core.scoring import Output, score_rows
from gaussx._core.simd import Components, Moments, Rows
from gaussx._data.projections import MAX_ROTATED_COLUMNS
from gaussx._data.rows import get_weights
from gaussx._data.sources import ArraySource
from gaussx._data.subspace import N_PRINCIPAL_AXES, project_on_subspace
from gaussx._em.data import FitData, prepare_data
from gaussx._em.families.gaussian import GaussianFamily
from gaussx._em.families.structures import Structure
from gaussx._em.initialization import compute_labeled_moments
from gaussx._em.options import FitOptions
from gaussx._em.plan import plan_search
from gaussx._em.search import search_best_runs
from gaussx._em.stages import FitContext


def cluster_rows(
    data: FitData,
    n_components: int,
    code: str,
    options: FitOptions,
    seed: int,
    starts: Sequence[Moments] = (),
) -> Components:
    """Search among Gaussians with the structure `code`, and return the best without refining it."""
    family = GaussianFamily(n_components, Structure(code), shrinkage=None)
    family = family.with_constraints(data.sample, data.quantization)
    options = options._replace(tol=None, max_iter=None)
    context = FitContext(data, family, options, plan_search(data, family, options), seed, starts)
    [(solver, runs, _)] = search_best_runs([context])
    return solver.estimate_components(runs[0])


def cluster_wide_rows(data: FitData, n_components: int, options: FitOptions, seed: int) -> Integers:
    """Label the sample's rows by two cheap searches, in models that few rows determine.

    The first takes the columns to be independent. The second, with a tied covariance in a subspace,
    finds the clusters that correlated noise has hidden from the first.
    """
    sample, points = data.sample, data.sample.standardized.points
    clusters = cluster_rows(data, n_components, "EEI", options._replace(is_brief=True), seed)
    labels = score_rows(clusters, sample.rows, Output.LABELS)
    if n_components + N_PRINCIPAL_AXES > MAX_ROTATED_COLUMNS:
        return labels
    directions = (clusters.means - sample.profile.means) * sample.scales / clusters.covariances
    projected = project_on_subspace(Rows(points, sample.rows.weights), directions, seed)
    rows = Rows(projected, get_weights(sample.rows) / sample.subsample.row_weight)
    family, options = (
        GaussianFamily(n_components, Structure("EEE")),
        options._replace(weight_type="counts"),
    )
    data = prepare_data(ArraySource(rows), family, options, seed)
    start = compute_labeled_moments(data.sample, rows.replace(labels=labels), family)
    clusters = cluster_rows(data, n_components, "EEE", options, seed, [start])
    return score_rows(clusters, rows, Output.LABELS)
