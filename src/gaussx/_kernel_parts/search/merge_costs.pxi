# Detection of duplicate components, and the log-likelihood cost of merging or dropping each one.

cdef extern from *:
    # Bound on the change in one row's log density when a component is merged or dropped.
    const double MAX_LOG_DENSITY_RATIO "100.0"
    # Below this, 1 - responsibility is dominated by cancellation error.
    const double MIN_OTHER_RESPONSIBILITY "1e-8"
    # Keeps 1 / (1 - weight) finite.
    const double MIN_OTHER_WEIGHT "1e-300"
    # Off-diagonal Cholesky entries of duplicates may differ by this multiple of the tolerance.
    const double FACTOR_TOLERANCE_RATIO "2.0"


cdef void find_merge_targets(
    Moments moments, const double* min_variances, double min_weight, double* scratch,
    index* merge_targets,
) noexcept nogil:
    """For each component, find the minimum-loss merge target with at least `min_weight`.

    The loss is the bound of Runnalls (2007), applied to the diagonals of the covariances.
    """
    cdef index a, b, j, n_components = moments.n_components, n_columns = moments.n_columns
    cdef double* volumes = scratch
    cdef double* losses = volumes + n_components
    cdef double* merged_variances = losses + n_components
    cdef double* variances = merged_variances + n_columns
    cdef double total, fraction, loss
    for a in range(n_components):
        for j in range(n_columns):
            variances[a * n_columns + j] = max(min_variances[j], DBL_MIN) + (
                max(moments.get_variance(a, j), 0.0) if moments.weights_[a] > 0 else 0
            )
        volumes[a] = moments.weights_[a] * sum_logs(variances + a * n_columns, n_columns, 1)
        losses[a], merge_targets[a] = INFINITY, (a + 1) % n_components
    for a in range(n_components):
        for b in range(a):
            total = moments.weights_[a] + moments.weights_[b] + DBL_MIN
            fraction = moments.weights_[a] / total
            for j in range(n_columns):
                merged_variances[j] = fraction * variances[a * n_columns + j] + (1 - fraction) * (
                    variances[b * n_columns + j]
                    + fraction * (moments.get_mean(a)[j] - moments.get_mean(b)[j]) ** 2
                )
            loss = total * sum_logs(merged_variances, n_columns, 1) - volumes[a] - volumes[b]
            if loss < losses[a] and moments.weights_[b] >= min_weight:
                losses[a], merge_targets[a] = loss, b
            if loss < losses[b] and moments.weights_[a] >= min_weight:
                losses[b], merge_targets[b] = loss, a


cdef bint is_duplicate(
    Components components, index k, index other, double tolerance
) noexcept nogil:
    cdef index i, j, n_columns = components.n_columns
    cdef double sd, distance, pivot_ratio
    for j in range(n_columns):
        sd = sqrt(components.get_variance(k, j))
        distance = fabs(components.get_mean(other)[j] - components.get_mean(k)[j])
        distance += fabs(sqrt(components.get_variance(other, j)) - sd)
        if not distance < tolerance * sd:
            return False
        # Compare conditional variances too: marginal ones miss low-variance directions.
        pivot_ratio = components.get_pivot(other, j) / components.get_pivot(k, j)
        if not fabs(sqrt(pivot_ratio) - 1) < tolerance:
            return False
        for i in range(j * n_columns, j * n_columns + (0 if components.diagonal else j)):
            if not fabs(components.get_factor(other)[i] - components.get_factor(k)[i]) < (
                FACTOR_TOLERANCE_RATIO * tolerance * sd
            ):
                return False
    return True


def find_duplicate_pairs(Components components not None, double tolerance):
    cdef index k, other, n_components = components.n_components if components.covariances_ else 0
    return [
        (k, other) for k in range(n_components) for other in range(k)
        if is_duplicate(components, k, other, tolerance)
    ]


@cython.final
@cython.no_gc
cdef class MergeCostWorkspace:
    """One thread's E-step tables for the unmerged and for the merged components."""

    cdef Expectation unmerged, merged
    cdef double* weights

    def __cinit__(
        self, Components components not None, Components merged_components, Rows rows not None
    ):
        cdef Tile tile = Tile.create(rows, 0, rows.n_rows)
        self.unmerged = Expectation.create(components, tile, True)
        self.weights = tile.alloc_doubles(TILE_ROWS)
        tile.checks_interrupt |= is_long_e_step(components, rows)
        if merged_components is not None:
            merged_components.require_shape(components.n_components, components.n_columns)
            # Imputation overwrites a tile's missing values, so each E-step needs a separate tile.
            tile = Tile.create(rows, 0, rows.n_rows) if rows.missing else tile
            self.merged = Expectation.create(merged_components, tile, True)

    cdef int process_rows(
        self, index start, index stop, MergeCosts merge_costs, double* costs
    ) except -1 nogil:
        cdef index row
        cdef bint has_separate_tile = (
            self.merged is not None and self.merged.tile is not self.unmerged.tile
        )
        self.unmerged.reload_components()
        self.unmerged.tile.set_range(start, stop)
        if self.merged is not None:
            self.merged.reload_components()
            self.merged.tile.set_range(start, stop)
        while self.unmerged.tile.load_next_tile():
            if has_separate_tile:
                self.merged.tile.load_next_tile()
            self.unmerged.tile.load_weights(self.weights, self.unmerged.components.means_)
            self.unmerged.compute_log_joint(0 if self.merged is None else DEFAULT_LOG_CUTOFF)
            self.unmerged.compute_labels(self.unmerged.totals)
            for row in range(self.unmerged.tile.n_rows):
                merge_costs.labels[self.unmerged.tile.first + row] = (
                    <int32_t> self.unmerged.totals[row]
                )
            if self.merged is not None:
                self.add_costs(merge_costs.merge_targets, merge_costs.log_scale, costs)
        return 0

    cdef int add_costs(
        self, const index* merge_targets, double log_scale, double* costs
    ) except -1 nogil:
        cdef index k, row, n_components = self.unmerged.n_components
        cdef const double* responsibilities
        cdef const double* target_responsibilities
        cdef vec weight, complement, ratio, merge_gain, drop_gain, unaffected_weight
        cdef double weight_scale
        self.unmerged.log_sum_exp(DEFAULT_LOG_CUTOFF)
        self.unmerged.normalize_table(NULL)
        self.merged.compute_log_joint(DEFAULT_LOG_CUTOFF)
        for k in range(n_components):
            weight_scale = 1 / max(1 - self.unmerged.components.weights_[k], MIN_OTHER_WEIGHT)
            responsibilities = self.unmerged.table + k * TABLE_STRIDE
            target_responsibilities = self.unmerged.table + merge_targets[k] * TABLE_STRIDE
            merge_gain = drop_gain = unaffected_weight = splat(0)
            for row from 0 <= row < self.unmerged.tile.n_padded by LANES:
                weight, complement = load(self.weights + row), 1.0 - load(responsibilities + row)
                ratio = load(self.merged.table + k * TABLE_STRIDE + row) + log_scale
                ratio = ratio - load(self.unmerged.log_densities + row)
                if all_less(ratio, splat(DEFAULT_LOG_CUTOFF)) and all_less(
                    load(responsibilities + row) + load(target_responsibilities + row),
                    splat(DBL_EPSILON),
                ):
                    unaffected_weight = unaffected_weight + weight
                    continue
                ratio = vexp(clamp(ratio, -MAX_LOG_DENSITY_RATIO, MAX_LOG_DENSITY_RATIO))
                ratio = ratio + vmax(complement - load(target_responsibilities + row), splat(0))
                merge_gain = merge_gain + weight * vlog(ratio)
                # Where `complement` is dominated by cancellation error, use the maximum cost.
                ratio = where_less(
                    splat(MIN_OTHER_RESPONSIBILITY), complement, complement * weight_scale,
                    splat(exp(-MAX_LOG_DENSITY_RATIO)),
                )
                drop_gain = drop_gain + weight * vlog(ratio)
            costs[k] -= lane_sum(merge_gain)
            costs[n_components + k] -= (
                lane_sum(drop_gain) + lane_sum(unaffected_weight) * log(weight_scale)
            )


@cython.final
@cython.no_gc
cdef class MergeCosts(Arena):
    """An E-step that labels each row and, given `merged_components`, computes the costs."""

    cdef ObjectArray workspaces
    cdef index n_rows, n_blocks, n_costs
    cdef index* merge_targets
    cdef double log_scale
    cdef int64_t* labels
    # The K merge costs and K drop costs: first the totals, then the terms of each block.
    cdef double* costs

    def __cinit__(
        self, Components components not None, Components merged_components, Rows rows not None,
        index n_threads,
    ):
        self.n_rows, self.n_costs = rows.n_rows, 2 * components.n_components
        self.n_blocks = min(round_up(self.n_rows, TILE_ROWS) // TILE_ROWS, MAX_SEARCH_WORKERS)
        n_threads = max(min(n_threads, self.n_blocks), 1)
        self.workspaces = ObjectArray(
            [MergeCostWorkspace(components, merged_components, rows) for _ in range(n_threads)]
        )
        self.merge_targets = self.alloc_indices(components.n_components)
        self.labels = self.alloc_int64s(self.n_rows)
        self.costs = self.alloc_doubles((self.n_blocks + 1) * self.n_costs)

    cdef int compute_costs(self) except -1 nogil:
        cdef index block
        fill(self.costs, 0, (self.n_blocks + 1) * self.n_costs)
        parallel_for(
            <ItemFunction> MergeCosts.process_block, <void*> self, self.n_blocks,
            self.workspaces.size,
        )
        for block in range(self.n_blocks):
            add_scaled(self.costs, 1, self.costs + (block + 1) * self.n_costs, self.n_costs)
        return 0

    cdef int process_block(self, index block, index worker_index) except -1 nogil:
        cdef index n_tiles = round_up(self.n_rows, TILE_ROWS) // TILE_ROWS
        return (<MergeCostWorkspace> self.workspaces.pointers[worker_index]).process_rows(
            block * n_tiles // self.n_blocks * TILE_ROWS,
            min((block + 1) * n_tiles // self.n_blocks * TILE_ROWS, self.n_rows),
            self, self.costs + (block + 1) * self.n_costs,
        )


def compute_merge_costs(
    Components components not None, Components merged_components not None, merge_targets,
    double log_scale, Rows rows not None, index n_threads=1,
):
    cdef MergeCosts merge_costs = MergeCosts(components, merged_components, rows, n_threads)
    cdef index k, n_components = components.n_components
    merge_costs.log_scale = log_scale
    for k in range(n_components):
        merge_costs.merge_targets[k] = range(n_components)[merge_targets[k]]
    with nogil:
        merge_costs.compute_costs()
    return merge_costs.get_view(merge_costs.costs, (2, n_components)).copy()
