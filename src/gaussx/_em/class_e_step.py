"""The E-step of labeled rows, each of which belongs to the mixture of its class."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from gaussx._core.moments import compute_moments, merge_moments
from gaussx._core.simd import Components, Moments, Rows, regroup_moments
from gaussx._em.families.population import with_weights
from gaussx._em.tied import (
    AnyMoments,
    TiedMoments,
    compute_tied_moments,
    concatenate_tied_moments,
    merge_tied_moments,
    pool_scatters,
)


def split_classes(rows: Rows, n_classes: int) -> list[Rows]:
    """Return the unlabeled rows of each class."""
    assert rows.labels is not None
    order, stops = (
        rows.labels.argsort(kind="stable"),
        np.bincount(rows.labels, None, n_classes).cumsum(),
    )
    unlabeled = rows.replace(labels=None)
    return [unlabeled.take(indices) for indices in np.split(order, stops[:-1])]


class ClassEStep(NamedTuple):
    """The E-step in which each row is confined to its class's mixture."""

    mixtures: list[Components]
    is_tied: bool

    @classmethod
    def from_joint(cls, joint: Components, counts: list[int], is_tied: bool) -> Self:
        if is_tied and not joint.is_tied:
            # The classes then share one factor, and do not each compute their own.
            joint = with_weights(joint, joint.weights)
        stops = np.cumsum(counts).tolist()
        pairs = zip(counts, stops, strict=True)
        return cls([joint.take(range(stop - count, stop)) for count, stop in pairs], is_tied)

    def run(self, groups: Sequence[Rows]) -> AnyMoments:
        pairs = list(zip(self.mixtures, groups, strict=True))
        if self.is_tied and all(m.n_components == 1 and not rows.missing for m, rows in pairs):
            return compute_tied_moments(groups)
        parts = (compute_moments(mixture, rows, mixture.diagonal) for mixture, rows in pairs)
        return concatenate_moments(parts, self.is_tied)

    def run_on_block(self, rows: Rows, _: int) -> AnyMoments:
        return self.run(split_classes(rows, len(self.mixtures)))


def expand_moments(moments: AnyMoments) -> Moments:
    return pool_scatters(moments) if isinstance(moments, TiedMoments) else moments


def merge_class_moments(parts: Iterable[Any], is_tied: bool) -> AnyMoments:
    return merge_tied_moments(parts) if is_tied else merge_moments(parts)


def concatenate_moments(parts: Iterable[Moments], is_tied: bool) -> AnyMoments:
    if is_tied:
        return concatenate_tied_moments(parts)
    parts = list(parts)
    merged = regroup_moments(parts, [[k] for k in range(sum(part.n_components for part in parts))])
    log_likelihood = sum(part.log_likelihood for part in parts)
    return Moments(merged.weights, merged.means, merged.scatters, None, log_likelihood)
