"""The start of a fit without a search: the provided parameters, completed from the data."""

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.moments import broadcast_per_component, compute_outer_products
from gaussx._core.simd import Moments, regroup_moments
from gaussx._data.sample import Sample
from gaussx._data.space import create_partition
from gaussx._em.families.base import Family
from gaussx._em.families.population import to_observed_components
from gaussx._em.initialization import compute_start_from_means, create_initializer_cycle
from gaussx._em.options import NO_PARAMETERS, Start
from gaussx._em.stages import FitContext

_EMPTY_WEIGHT_FRACTION = 1e-9


def create_starts(context: FitContext) -> list[Start]:
    """Return the plan's `n_independent_starts`."""
    sample, family, options = context.data.sample, context.family, context.options
    weights, means, covariances = options.initial_parameters
    if options.warm_start is not None:
        background = options.warm_background if family.noise else None
        return [to_observed_components(options.warm_start, family.constraints, background)]
    if options.initial_centers is not None:
        return [compute_start_from_means(sample, family, options.initial_centers)]
    if weights is not None and means is not None and covariances is not None:
        components = family.create_components(weights, means, covariances)
        return [to_observed_components(components, family.constraints)]
    if means is not None:
        starts = [_compute_moments_about(sample, family, means, options.plain_em)]
    elif family.n_components == 1:
        anchor = create_partition(sample.profile.means[None], sample.scales)
        starts = [sample.full.source.compute_moments(anchor, family.structure.diagonal)]
    else:
        plan = context.plan
        cycle = create_initializer_cycle(sample, family, plan.initializations, context.seed)
        starts = cycle.create_starts(plan.n_independent_starts)
    if options.initial_parameters is NO_PARAMETERS:
        return list(starts)
    return [_apply_initial_parameters(context, moments) for moments in starts]


def _apply_initial_parameters(context: FitContext, moments: Moments) -> Start:
    """Estimate components from `moments`, and replace the parameters that the user provided."""
    sample, family = context.data.sample, context.family
    weights, means, covariances = context.options.initial_parameters
    if weights is not None and means is None and sample.rows.labels is None:
        # The clusters are matched to the provided weights by rank.
        order = moments.weights.argsort(kind="stable")[weights.argsort(kind="stable").argsort()]
        moments = regroup_moments([moments], order[:, None].tolist())
    calibrated = family.with_shrinkage(moments, sample.profile.row_weight)
    estimated = calibrated.estimate_initial_components(moments)
    components = family.create_components(
        estimated.weights if weights is None else weights,
        estimated.means if means is None else means,
        estimated.covariances if covariances is None else covariances,
    )
    return to_observed_components(components, family.constraints)


def _compute_moments_about(
    sample: Sample, family: Family, means: Floats, keep_empty: bool
) -> Moments:
    """Take the scatter about each mean of its nearest rows, padded with pseudo-rows if too few.

    Unless `keep_empty`, a mean without any rows starts empty and is reinitialized later.
    """
    nearest, profile = compute_start_from_means(sample, family, means), sample.profile
    min_weight = (len(profile.means) + 2) * profile.row_weight
    fractions = np.where(keep_empty | (nearest.weights > 0), 1, _EMPTY_WEIGHT_FRACTION)
    pseudo_weights = np.where(nearest.weights < min_weight, fractions * min_weight, 0)
    shifts = compute_outer_products(nearest.means - means, nearest.diagonal)
    variances = profile.variances if nearest.diagonal else np.diag(profile.variances)
    scatters = nearest.scatters + broadcast_per_component(nearest.weights, shifts) * shifts
    scatters += broadcast_per_component(pseudo_weights, shifts) * variances
    return Moments(nearest.weights + pseudo_weights, means, scatters)
