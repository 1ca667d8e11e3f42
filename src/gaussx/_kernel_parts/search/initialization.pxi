# Initializers that partition the rows, and return the moments of the parts.

cdef enum:
    # Lloyd's iterations before the surplus centers are merged.
    OVERCLUSTERED_ITERATIONS = 2
    # A random partition gives each component this many rows, or for a full covariance the first
    # count per column plus the second. With all rows, the components would be nearly equal.
    RANDOM_DIAGONAL_ROWS = 6
    RANDOM_ROWS_PER_COLUMN = 2
    RANDOM_EXTRA_ROWS = 4


cdef inline index count_overclustered_centers(index n_components) noexcept nogil:
    return 2 * n_components + 2


@cython.final
@cython.no_gc
cdef class PartitionWorkspace(Arena):
    """One worker's memory. Its latest start is `partition.moments`."""

    cdef KMeans k_means
    cdef Partition partition
    cdef index* order

    def __cinit__(self, StandardizedRows standardized not None, index n_components, bint diagonal):
        self.k_means = KMeans(standardized, count_overclustered_centers(n_components))
        self.partition = Partition(standardized, n_components, diagonal)
        self.order = self.alloc_indices(max(standardized.n_rows, n_components))


@cython.final
@cython.no_gc
cdef class InitializerWorkspace:
    cdef StandardizedRows standardized
    cdef LabelMatcher label_matcher
    cdef ObjectArray workers

    def __cinit__(
        self, StandardizedRows standardized not None, index n_components, bint diagonal,
        LabelMatcher label_matcher=None, index n_workers=1,
    ):
        if label_matcher is not None:
            require_moments_shape(label_matcher.class_moments, n_components, standardized.n_columns)
        self.standardized, self.label_matcher = standardized, label_matcher
        self.workers = ObjectArray([
            PartitionWorkspace(standardized, n_components, diagonal)
            for _ in range(max(n_workers, 1))
        ])


@cython.no_gc
cdef class PartitionInitializer(Initializer):
    """Subclasses define `partition_rows`."""

    cdef StandardizedRows standardized
    cdef LabelMatcher label_matcher
    cdef ObjectArray workers
    cdef index n_components

    def __init__(self, InitializerWorkspace workspace not None):
        self.standardized, self.label_matcher = workspace.standardized, workspace.label_matcher
        self.workers, self.max_workers = workspace.workers, workspace.workers.size
        self.template = (<PartitionWorkspace> self.workers.pointers[0]).partition.moments
        self.n_components = self.template.n_components

    cdef void* create_start(
        self, index start_index, RngState* rng, index worker_index
    ) except NULL nogil:
        cdef void* workspace = self.workers.pointers[worker_index]
        (<PartitionWorkspace> workspace).partition.reset_rows()
        if self.n_components > 1:
            self.partition_rows(<PartitionWorkspace> workspace, rng)
        (<PartitionWorkspace> workspace).partition.compute_moments()
        return <void*> (<PartitionWorkspace> workspace).partition.moments

    cdef int partition_rows(self, PartitionWorkspace workspace, RngState* rng) except -1 nogil:
        """Set the anchors of `workspace.partition`, and optionally its labels and weights."""
        raise NotImplementedError()


@cython.final
@cython.no_gc
cdef class KMeansInitializer(PartitionInitializer):
    # The rows in whose metric k-means runs: `standardized`, or a transform of those rows.
    cdef StandardizedRows metric_rows
    cdef index n_centers, n_trials, max_iterations

    def __init__(
        self, InitializerWorkspace workspace, options, StandardizedRows metric_rows=None,
        bint limits_trials=False,
    ):
        PartitionInitializer.__init__(self, workspace)
        if metric_rows is not None and metric_rows.rows is not self.standardized.rows:
            raise ValueError("metric_rows.rows must be the rows of workspace, got other rows")
        self.metric_rows = self.standardized if metric_rows is None else metric_rows
        self.max_iterations, self.n_centers = options.max_iterations, self.n_components
        if options.overclusters:
            self.n_centers = count_overclustered_centers(self.n_components)
        if options.seeds_by_distance:
            self.n_trials = COMPONENTS_PER_GROUP if limits_trials else count_trials(self.n_centers)

    cdef int partition_rows(self, PartitionWorkspace workspace, RngState* rng) except -1 nogil:
        workspace.k_means.seed_centers(self.metric_rows, self.n_centers, self.n_trials, rng)
        if self.n_centers > self.n_components:
            workspace.k_means.run_lloyd(self.metric_rows, OVERCLUSTERED_ITERATIONS)
            workspace.k_means.merge_centers(self.n_components)
        workspace.k_means.run_lloyd(self.metric_rows, self.max_iterations)
        if self.metric_rows is not self.standardized:
            self.transfer_clusters(workspace.k_means, workspace.partition)
        self.set_anchors(workspace)
        return 0

    cdef int transfer_clusters(self, KMeans k_means, Partition partition) except -1 nogil:
        """Keep each row's cluster, which distances between standardized rows would not give."""
        cdef index row
        k_means.assign_rows(self.metric_rows)
        k_means.update_centers(self.standardized)
        if self.label_matcher is None:
            for row in range(self.standardized.n_rows):
                partition.labels[row] = <int64_t> k_means.labels[row]
        return 0

    cdef void set_anchors(self, PartitionWorkspace workspace) noexcept nogil:
        """Use the centers as anchors. A labeled class replaces the nearest center by its mean."""
        cdef index k, n_columns = self.standardized.n_columns
        cdef double* anchors = workspace.partition.anchors.means_
        cdef double* means = workspace.k_means.sums
        cdef const double* mean
        for k in range(self.n_components):
            self.standardized.unstandardize_point(
                workspace.k_means.get_center(k), means + k * n_columns
            )
        if self.label_matcher is None:
            copy_doubles(anchors, means, self.n_components * n_columns)
            return
        self.label_matcher.write_order(means, workspace.order)
        for k in range(self.n_components):
            mean = means + workspace.order[k] * n_columns
            if self.label_matcher.is_labeled(k):
                mean = self.label_matcher.class_moments.get_mean(k)
            copy_doubles(anchors + k * n_columns, mean, n_columns)


@cython.final
@cython.no_gc
cdef class RandomPartitionInitializer(PartitionInitializer):
    cdef int partition_rows(self, PartitionWorkspace workspace, RngState* rng) except -1 nogil:
        cdef index i, other, n_rows = self.standardized.n_rows
        cdef index n_columns = self.standardized.n_columns
        cdef index rows_per_component = RANDOM_DIAGONAL_ROWS
        cdef index* rows = workspace.order
        cdef double* weights = workspace.partition.weights
        if not self.template.diagonal:
            rows_per_component = RANDOM_ROWS_PER_COLUMN * n_columns + RANDOM_EXTRA_ROWS
        workspace.partition.exclude_all_rows()
        for i in range(n_rows):
            rows[i] = i
        for i in range(min(self.n_components * rows_per_component, n_rows)):
            other = i + next_below(rng, n_rows - i)
            rows[i], rows[other] = rows[other], rows[i]
            workspace.partition.labels[rows[i]] = i % self.n_components
            weights[rows[i]] = self.standardized.weights[rows[i]]
        cdef double total_weight = sum_doubles(self.standardized.weights, n_rows)
        scale_doubles(weights, total_weight / sum_doubles(weights, n_rows), n_rows)
        for i in range(self.n_components):
            copy_doubles(
                workspace.partition.anchors.get_mean(i), self.standardized.origin, n_columns
            )
        return 0
