# The moments of rows that are assigned to components.

cdef enum:
    # An E-step with more multiplications than this checks for an interrupt after each tile.
    LONG_E_STEP_TERMS = 1 << 26
    # The merge costs and the splits use at most this many threads, each with its own workspace.
    MAX_SEARCH_WORKERS = 16


cdef inline bint is_long_e_step(Components components, Rows rows) noexcept:
    """Return True if an E-step over `rows` is long enough to need interrupt checks."""
    cdef double n_terms = (
        <double> rows.n_rows * components.n_components * components.covariance_size
    )
    return n_terms > LONG_E_STEP_TERMS


@cython.final
@cython.no_gc
cdef class Partition(Arena):
    """Set the means of `anchors`, and optionally `labels` and `weights`, then compute the moments.

    An unlabeled row is assigned to the nearest anchor, which also imputes its missing values.
    """

    cdef Rows rows
    cdef int64_t* labels
    cdef double* weights
    cdef Components anchors
    cdef Moments moments
    cdef FusedPass e_step

    def __cinit__(self, StandardizedRows standardized not None, index n_components, bint diagonal):
        standardized.require_untransformed()
        cdef Rows rows = standardized.rows
        cdef index k, n_columns = standardized.n_columns
        self.rows, self.weights = rows, self.alloc_doubles(standardized.n_padded)
        self.labels = <int64_t*> self.alloc_array(rows.n_rows, sizeof(int64_t))
        cdef Rows labeled_rows = Rows(
            rows.values, None, None, rows.missing, rows.errors, rows.bounds
        )
        labeled_rows.row_weights, labeled_rows.row_labels = BufferView(), BufferView()
        labeled_rows.row_weights.doubles = self.weights
        labeled_rows.row_labels.integers = self.labels
        self.anchors = allocate_components(n_components, n_columns, True)
        self.anchors.covariances_ = NULL
        for k in range(n_components):
            self.anchors.weights_[k] = 1
            copy_doubles(self.anchors.get_mean(k), standardized.origin, n_columns)
            copy_doubles(self.anchors.get_factor(k), standardized.scales, n_columns)
        self.anchors.compute_derived(NULL, NULL)
        self.moments = create_zero_moments(n_components, n_columns, diagonal, False)
        self.e_step = FusedPass.create(
            self.anchors, Tile.create(labeled_rows, 0, rows.n_rows), self.moments, True
        )
        self.e_step.tile.checks_interrupt |= is_long_e_step(self.anchors, rows)

    cdef void reset_rows(self) noexcept nogil:
        """Restore `weights` and `labels` to those of `rows`."""
        cdef index n_bytes = self.rows.n_rows * sizeof(int64_t)
        self.rows.copy_weights(self.weights, 0, self.rows.n_rows)
        if self.rows.row_labels.integers:
            memcpy(self.labels, self.rows.row_labels.integers, n_bytes)
        else:
            memset(self.labels, -1, n_bytes)

    cdef void exclude_all_rows(self) noexcept nogil:
        fill(self.weights, 0, self.rows.n_rows)
        memset(self.labels, 0, self.rows.n_rows * sizeof(int64_t))

    cdef inline int compute_moments(self) except -1 nogil:
        return self.e_step.recompute_moments(0, self.rows.n_rows, True)
