# A prior for columns with hardly more observed values than components.
#
# EM imputes nearly all of such a column, so its variance feeds back on itself and collapses or
# diverges. The prior adds rows to each component in which the column is independent of the others.

@cython.final
@cython.no_gc
cdef class ColumnPriors(Arena):
    # Each column's prior weight, in rows, and its variance in those rows.
    cdef double* row_counts
    cdef double* variances
    cdef double row_weight

    def __init__(self, priors, index n_columns):
        self.row_counts = self.copy_array(priors.row_counts, n_columns)
        self.variances = self.copy_array(priors.variances, n_columns)
        self.row_weight = priors.row_weight

    cdef void update_scatters(self, Moments moments) noexcept nogil:
        cdef index j, k
        for j in range(moments.n_columns):
            for k in range(moments.n_components if self.row_counts[j] > 0 else 0):
                self.update_column(moments, k, j)

    cdef void update_column(self, Moments moments, index k, index j) noexcept nogil:
        cdef index i, n_columns = moments.n_columns
        cdef index diagonal_index = j if moments.diagonal else j * (n_columns + 1)
        cdef double* scatter = moments.get_scatter(k)
        cdef double fraction = self.row_counts[j] / (
            self.row_counts[j] + max(moments.get_rows(k, self.row_weight), 1.0)
        )
        scatter[diagonal_index] += fraction * (
            moments.get_count(k) * self.variances[j] - scatter[diagonal_index]
        )
        for i in range(0 if moments.diagonal else n_columns):
            if i != j:
                scatter[i * n_columns + j] *= 1 - fraction
                scatter[j * n_columns + i] *= 1 - fraction
