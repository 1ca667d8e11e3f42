"""Strategies that produce starts. None is best on all data, so the default search uses several."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gaussx._core.arrays import Floats
from gaussx._core.moments import compute_moments, merge_moments
from gaussx._core.simd import Moments, Rows, StandardizedRows, kernels
from gaussx._data.rows import take_rows
from gaussx._data.sample import Sample
from gaussx._data.space import create_partition
from gaussx._em.families.base import Family
from gaussx._native._strategies import Initializer, InitializerCycle

MIN_PROJECTED_COLUMNS = 3
"""With fewer columns, whitened k-means finds the same clusters."""


@dataclass(frozen=True)
class Initialization(ABC):
    """The options of one kind of start."""

    name: str

    @abstractmethod
    def create_initializer(
        self, sample: Sample, family: Family, workspace: "kernels.InitializerWorkspace"
    ) -> Initializer:
        """Return a compiled initializer, such as a `FixedInitializer` of moments from NumPy."""


@dataclass(frozen=True)
class KMeansInitialization(Initialization):
    """Partitions the rows by their nearest center."""

    max_iterations: int = 0
    """A bound on Lloyd's iterations."""
    seeds_by_distance: bool = True
    """Whether the seeds are those of k-means++, or else rows that are drawn by weight."""
    overclusters: bool = False
    """Whether to merge down from twice as many centers, so that no separated cluster is missed."""
    get_metric_rows: Callable[[Sample, Family], StandardizedRows | None] = lambda *_: None
    """Returns the coordinates in which to measure distances, or None for the standardized ones."""

    def create_initializer(
        self, sample: Sample, family: Family, workspace: "kernels.InitializerWorkspace"
    ) -> Initializer:
        metric_rows = self.get_metric_rows(sample, family) if family.n_components > 1 else None
        # With many rows, the surplus of centers achieves what more trials per seed would.
        limits_trials = self.overclusters and not sample.is_full_data
        return kernels.KMeansInitializer(workspace, self, metric_rows, limits_trials)


@dataclass(frozen=True)
class RandomPartitionInitialization(Initialization):
    """Assigns a few random rows to each component."""

    def create_initializer(
        self, sample: Sample, family: Family, workspace: "kernels.InitializerWorkspace"
    ) -> Initializer:
        return kernels.RandomPartitionInitializer(workspace)


def _get_clustered_space(sample: Sample, family: Family) -> StandardizedRows | None:
    return sample.get_clustered_space(rotates=not family.structure.diagonal)


MERGED = KMeansInitialization("merged k-means", max_iterations=6, overclusters=True)
WHITENED = replace(MERGED, name="whitened k-means", get_metric_rows=lambda data, _: data.whitened)
"""Whitening reveals clusters across a dominant direction, and blurs those along it."""
PROJECTED = replace(MERGED, name="projected k-means", get_metric_rows=_get_clustered_space)
"""Finds clusters that lie in a few of many directions."""
K_MEANS = KMeansInitialization("kmeans", max_iterations=100)
K_MEANS_SEEDS = KMeansInitialization("k-means++")
RANDOM_PARTITION = RandomPartitionInitialization("random")
RANDOM_ROWS = KMeansInitialization("random_from_data", seeds_by_distance=False)

INIT_PARAMS = {
    initialization.name: initialization
    for initialization in (K_MEANS, K_MEANS_SEEDS, RANDOM_PARTITION, RANDOM_ROWS)
}
"""The values of `init_params` other than "auto"."""


def select_first_initialization(init_params: str) -> Initialization:
    return INIT_PARAMS.get(init_params, MERGED)


def select_initializations(
    sample: Sample, family: Family, init_params: str
) -> tuple[Initialization, ...]:
    """Return the kinds of start to cycle through. A small budget reaches only the first few."""
    if init_params != "auto":
        return (INIT_PARAMS[init_params],)
    initializations: list[Initialization] = [MERGED]
    if sample.n_columns >= MIN_PROJECTED_COLUMNS and _get_clustered_space(sample, family):
        initializations.append(PROJECTED)
    if not sample.is_full_data:
        # k-means follows the spread of the rows, and random rows follow their density. On a
        # continuum such as image patches, EM cannot make up the difference.
        initializations.append(RANDOM_ROWS)
    if sample.n_columns > 1:
        initializations.append(MERGED if family.structure.diagonal else WHITENED)
    return (*initializations, K_MEANS_SEEDS, RANDOM_PARTITION)


def create_initializer_cycle(
    sample: Sample,
    family: Family,
    initializations: Sequence[Initialization],
    seed: int,
    n_threads: int = 1,
) -> InitializerCycle:
    workspace = kernels.InitializerWorkspace(
        sample.unscaled if family.isotropic else sample.standardized,
        family.n_components,
        family.structure.diagonal,
        create_label_matcher(sample, family),
        n_threads,
    )
    initializers = [kind.create_initializer(sample, family, workspace) for kind in initializations]
    return InitializerCycle(initializers, seed)


def compute_start_from_means(sample: Sample, family: Family, means: Floats) -> Moments:
    """Assign each row of the full data to the nearest of `means`, and return the moments."""
    partition = create_partition(means, sample.common_scales if family.isotropic else sample.scales)
    return sample.full.source.compute_moments(partition, family.structure.diagonal, hard=True)


def compute_labeled_moments(sample: Sample, rows: Rows, family: Family) -> Moments:
    """Return the moments of the classes of `rows`, which have the columns of `sample`."""
    anchors = create_partition(
        np.tile(sample.profile.means, (family.n_components, 1)), sample.scales
    )
    return compute_moments(anchors, rows, family.structure.diagonal, hard=True)


def create_label_matcher(sample: Sample, family: Family) -> "kernels.LabelMatcher | None":
    """Return what orders a start's components to match the known labels, if there are any."""
    if sample.rows.labels is None:
        return None
    means = np.tile(sample.profile.means, (family.n_components, 1))
    anchors = create_partition(means, sample.scales)

    def compute_class_moments(rows: Rows, _: int) -> Moments:
        assert rows.labels is not None
        return compute_moments(anchors, take_rows(rows, rows.labels >= 0), True, hard=True)

    class_moments = merge_moments(sample.full.source.map(compute_class_moments))
    scales = sample.common_scales if family.isotropic else sample.scales
    return kernels.LabelMatcher(class_moments, scales)
