# The M-step's sums for one covariance that all components share.
#
# Only the sum of the components' scatters is needed: the total scatter of the rows minus the
# scatter of the means. One matrix is accumulated instead of K, and divided among the components in
# proportion to their weights.

cdef enum:
    # Limit on the whitened means' mean squared distance from their center. Above it, components
    # barely overlap, so K separate scatters cost no more than one.
    MAX_TIED_MEAN_VARIANCE = 100
    # With fewer components, accumulating one pooled scatter saves too little.
    MIN_TIED_COMPONENTS = 3


@cython.final
@cython.no_gc
cdef class TiedSums:
    cdef Components components
    # Each component's diagonal moments, and the full moments of all the rows.
    cdef Moments diagonal_moments, total_moments
    cdef Accumulator diagonal_accumulator, total_accumulator
    cdef double* deviation

    def __cinit__(self, Components components not None, Tile tile not None):
        self.components, self.deviation = components, tile.alloc_doubles(tile.n_columns)
        self.diagonal_moments = create_zero_moments(
            components.n_components, tile.n_columns, True, False
        )
        self.total_moments = create_zero_moments(1, tile.n_columns, False, False)
        self.diagonal_accumulator = Accumulator.create(self.diagonal_moments, tile, True)
        self.total_accumulator = Accumulator.create(self.total_moments, tile, True)

    cdef bint should_pool(self) noexcept nogil:
        cdef index k, n_columns = self.total_moments.n_columns
        cdef const double* weights = self.components.weights_
        cdef const double* whitened
        cdef double second_moment = 0
        if self.components.geometry != SHARED:
            return False
        fill(self.deviation, 0, n_columns)
        for k in range(self.diagonal_moments.n_components):
            whitened = self.components.whitened_means + k * n_columns
            add_scaled(self.deviation, weights[k], whitened, n_columns)
            second_moment += weights[k] * dot(whitened, whitened, n_columns)
        return (
            second_moment - dot(self.deviation, self.deviation, n_columns) < MAX_TIED_MEAN_VARIANCE
        )

    cdef void reset_sums(self, Moments anchors) noexcept nogil:
        cdef index k, n_columns = anchors.n_columns
        copy_doubles(self.diagonal_moments.means_, anchors.means_, anchors.n_components * n_columns)
        fill(self.total_moments.means_, 0, n_columns)
        for k in range(anchors.n_components):
            add_scaled(
                self.total_moments.means_, self.components.weights_[k], anchors.get_mean(k),
                n_columns,
            )
        self.diagonal_accumulator.reset_sums()
        self.total_accumulator.reset_sums()

    cdef void add_tile(self, double* table, const double* factors, double* weights) noexcept nogil:
        self.diagonal_accumulator.add_tile(table, factors, None)
        self.total_accumulator.add_tile(weights, NULL, None)

    cdef bint write_moments(self, Moments out) noexcept nogil:
        """Write the moments to `out`. Return False if the subtraction would lose precision."""
        cdef index j, k, n_components = out.n_components, n_columns = out.n_columns
        cdef double within_scatter, total_scatter, total = self.total_moments.weights_[0]
        self.diagonal_accumulator.write_moments(None)
        self.total_accumulator.write_moments(None)
        for j in range(n_columns):
            within_scatter = 0
            for k in range(n_components):
                within_scatter += self.diagonal_moments.get_scatter(k)[j]
            total_scatter = self.total_moments.scatters_[j * (n_columns + 1)]
            if not total_scatter <= MAX_SQUARED_DRIFT * within_scatter or (
                exceeds_max_drift(self.total_moments, 0, j, self.total_accumulator.anchors[j], 0)
            ):
                return False
        for k in range(n_components):
            copy_doubles(self.deviation, self.diagonal_moments.get_mean(k), n_columns)
            add_scaled(self.deviation, -1, self.total_moments.means_, n_columns)
            self.total_moments.add_outer(0, -self.diagonal_moments.weights_[k], self.deviation)
        copy_doubles(out.weights_, self.diagonal_moments.weights_, n_components)
        copy_doubles(out.means_, self.diagonal_moments.means_, n_components * n_columns)
        for k in range(n_components):
            copy_doubles(out.get_scatter(k), self.total_moments.scatters_, out.scatter_size)
            scale_doubles(
                out.get_scatter(k), out.weights_[k] / total if total else 0, out.scatter_size
            )
        return True


cdef TiedSums create_tied_sums(Components components, Tile tile, Moments moments):
    """Return None unless pooling applies: complete rows, Gaussians and no background."""
    if (
        not components.needs_only_pooled_scatter
        or components.n_components < MIN_TIED_COMPONENTS
        or components.dfs_
        or components.box_
        or moments.diagonal
        or tile.n_columns <= BLOCK
        or tile.rows.is_incomplete()
    ):
        return None
    return TiedSums(components, tile)
