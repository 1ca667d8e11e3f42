# Orders the components of a start to match the rows whose labels are known.


@cython.final
@cython.no_gc
cdef class LabelMatcher(Arena):
    cdef Moments class_moments
    cdef double* scales

    def __init__(self, Moments class_moments not None, scales):
        self.class_moments = class_moments
        self.scales = self.copy_array(scales, class_moments.n_columns)

    cdef inline bint is_labeled(self, index k) noexcept nogil:
        return self.class_moments.weights_[k] > 0

    cdef void write_order(self, const double* means, index* order) noexcept nogil:
        """Write a permutation that gives each labeled class the nearest unassigned mean."""
        cdef index k, j, other, nearest
        cdef index n_components = self.class_moments.n_components
        cdef index n_columns = self.class_moments.n_columns
        cdef double distance, min_distance
        for k in range(n_components):
            order[k] = k
        for k in range(n_components):
            nearest, min_distance = k, INFINITY
            for other in range(n_components if self.is_labeled(k) else 0):
                distance = INFINITY if other < k and self.is_labeled(other) else 0
                for j in range(n_columns):
                    distance += (
                        (means[order[other] * n_columns + j] - self.class_moments.get_mean(k)[j])
                        / self.scales[j]
                    ) ** 2
                if distance < min_distance:
                    nearest, min_distance = other, distance
            order[k], order[nearest] = order[nearest], order[k]
