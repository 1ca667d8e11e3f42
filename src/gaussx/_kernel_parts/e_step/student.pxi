# The Student-t profile: log joints from distances, and the statistics for the degrees of freedom.

cdef extern from *:
    # Above this df, the information about 1/df is nearly constant and its formula loses precision.
    const double FLAT_INFORMATION_DF "200.0"
    # The step of the central difference, relative to df.
    const double DF_DIFFERENCE_STEP "1e-3"

MAX_DF = GAUSSIAN_DF


cdef inline double compute_df_score_constant(double df, double n_columns) noexcept nogil:
    """digamma((df + D) / 2) - digamma(df / 2), without cancellation at large df."""
    return log1p(n_columns / df) + compute_digamma_difference(df, n_columns)


cdef inline double compute_digamma_difference(double df, double n_columns) noexcept nogil:
    return compute_digamma_minus_log(0.5 * (df + n_columns)) - compute_digamma_minus_log(0.5 * df)


cpdef double compute_df_information(double df, double n_columns) noexcept nogil:
    """One row's Fisher information about 1/df (Lange, Little and Taylor 1989)."""
    df = min(df, FLAT_INFORMATION_DF)
    cdef double step = DF_DIFFERENCE_STEP * df
    cdef double slope = (
        compute_digamma_difference(df + step, n_columns)
        - compute_digamma_difference(df - step, n_columns)
    )
    return df**4 * (
        -slope / (4 * step) - n_columns / (df * (df + n_columns) * (df + n_columns + 2))
    )


@cython.final
@cython.no_gc
cdef class StudentStatistics:
    """A tile's distances and log(1 + distance / df), stored by the E-step for the M-step."""

    cdef Components components
    cdef Tile tile
    cdef double* distances
    cdef double* logs
    cdef const double* n_observed
    # Per component and number of observed columns: the sum of the responsibilities.
    cdef double* counts
    # Per component: the part of twice the score for df that depends on the distances.
    cdef double* scores

    def __cinit__(
        self, Components components not None, Tile tile not None,
        MissingValueCompletion missing_values,
    ):
        self.components, self.tile = components, tile
        self.distances = tile.alloc_doubles(components.n_components * TABLE_STRIDE)
        self.logs = tile.alloc_doubles(components.n_components * TABLE_STRIDE)
        self.counts = tile.alloc_zeros(components.n_components * (tile.n_columns + 1))
        self.scores = tile.alloc_zeros(components.n_components)
        if missing_values is not None:
            self.n_observed = missing_values.n_observed

    cdef void clear_sums(self) noexcept nogil:
        fill(self.counts, 0, self.components.n_components * (self.tile.n_columns + 1))
        fill(self.scores, 0, self.components.n_components)

    cdef inline vec load_n_observed(self, index row) noexcept nogil:
        return load(self.n_observed + row) if self.n_observed else splat(self.tile.n_columns)

    cdef void write_log_joint(self, double* table) noexcept nogil:
        cdef index k, row, cell
        cdef double df, offset
        cdef vec logs
        for k in range(self.components.n_components):
            df, offset = self.components.dfs_[k], self.components.offsets_[k]
            for row from 0 <= row < self.tile.n_padded by LANES:
                cell = k * TABLE_STRIDE + row
                if df == INFINITY:
                    store(table + cell, load(self.distances + cell) * -0.5 + offset)
                else:
                    logs = vlog1p(load(self.distances + cell) * (1 / df))
                    store(self.logs + cell, logs)
                    store(table + cell, (self.load_n_observed(row) + df) * logs * -0.5 + offset)

    cdef void reweight_table(self, double* table) noexcept nogil:
        """Multiply responsibilities by the expected precision scale, and accumulate `scores`."""
        cdef index k, row, cell, n_columns = self.tile.n_columns
        cdef double df
        cdef double* counts
        cdef vec weight, distance, reciprocal, total_weight, score
        for k in range(self.components.n_components):
            df, counts = self.components.dfs_[k], self.counts + k * (n_columns + 1)
            total_weight, score = splat(0), splat(0)
            for row in range(self.tile.n_rows if self.n_observed else 0):
                if self.n_observed[row] < n_columns:
                    counts[<index> self.n_observed[row]] += table[k * TABLE_STRIDE + row]
                    counts[n_columns] -= table[k * TABLE_STRIDE + row]
            for row from 0 <= row < self.tile.n_padded by LANES:
                cell = k * TABLE_STRIDE + row
                weight, distance = load(table + cell), load(self.distances + cell)
                total_weight = total_weight + weight
                if df < INFINITY:
                    reciprocal = splat(1) / (distance + df)
                    score = score + weight * (
                        (distance - self.load_n_observed(row)) * reciprocal - load(self.logs + cell)
                    )
                    store(table + cell, weight * (self.load_n_observed(row) + df) * reciprocal)
            counts[n_columns] += lane_sum(total_weight)
            self.scores[k] += lane_sum(score)

    cdef void write_sums(self, double* out) noexcept nogil:
        """Write per component: count, count / df, and count times the scoring step in 1/df."""
        cdef index k, n_observed, n_columns = self.tile.n_columns
        cdef double df, score
        cdef const double* counts
        for k in range(self.components.n_components):
            df, counts = self.components.dfs_[k], self.counts + k * (n_columns + 1)
            out[0], out[1], out[2] = sum_doubles(counts, n_columns + 1), 0, 0
            if df < INFINITY:
                score = self.scores[k]
                for n_observed in range(1, n_columns + 1):
                    if counts[n_observed] != 0:
                        score += counts[n_observed] * compute_df_score_constant(df, n_observed)
                out[1] = out[0] / df
                out[2] = -0.5 * df * df * score / compute_df_information(df, n_columns)
            out += N_TAIL_SUMS

    cdef double compute_variance_inflation(self, index k, index row) noexcept nogil:
        """Return a missing cell's conditional variance over that of a Gaussian of equal scale."""
        cdef double df = self.components.dfs_[k]
        if df == INFINITY:
            return 1
        if df + self.n_observed[row] <= 2:
            return INFINITY
        return (df + self.distances[k * TABLE_STRIDE + row]) / (df + self.n_observed[row] - 2)
