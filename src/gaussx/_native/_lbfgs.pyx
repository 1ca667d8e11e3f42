"""Quasi-Newton acceleration of EM (Jamshidian and Jennrich 1997), with limited memory.

An EM step is the gradient in the metric of the complete-data information, so the last few steps
and their changes give the curvature. Points are moments, not parameters. An M-step follows each
extrapolation, so this works for every family and preserves the covariance structure.
"""

cimport cython
from libc.math cimport exp, fabs, log, sqrt

from gaussx._native._memory cimport (
    Arena,
    add_scaled,
    copy_doubles,
    get_padded_bytes,
    index,
    mirror_lower_triangle,
    round_up,
    scale_doubles,
)
from gaussx._native._moments cimport (
    MIN_DIVISOR,
    N_TAIL_SUMS,
    Moments,
    apply_df_step,
    get_resolvable_variance,
)

cdef enum:
    # Independent partial sums in a dot product, which the compiler keeps in vector registers.
    N_PARTIAL_SUMS = 8

cdef extern from *:
    # A component with a smaller fraction of the total weight is not extrapolated.
    const double MIN_WEIGHT_FRACTION "1e-12"


cdef inline index count_component_coordinates(Moments moments) noexcept nogil:
    """Count a log count, a mean, a covariance's triangle, and two more values for a Student-t."""
    cdef index n_columns = moments.n_columns
    cdef index n_entries = n_columns if moments.diagonal else n_columns * (n_columns + 1) // 2
    return 1 + n_columns + n_entries + 2 * (moments.tails_ != NULL)


cdef index count_coordinates(Moments moments) noexcept nogil:
    """Count the components' coordinates, the background's log count and the padding."""
    return round_up(moments.n_components * count_component_coordinates(moments) + 1, N_PARTIAL_SUMS)


cdef void write_coordinates(Moments moments, double* point) noexcept nogil:
    cdef index i, j, k, n_columns = moments.n_columns
    cdef double count, reciprocal
    cdef const double* scatter
    cdef const double* tails
    for k in range(moments.n_components):
        count, scatter = max(moments.get_count(k), MIN_DIVISOR), moments.get_scatter(k)
        reciprocal = 1 / max(moments.weights_[k], MIN_DIVISOR)
        point[0] = log(count)
        point = copy_doubles(point + 1, moments.get_mean(k), n_columns) + n_columns
        for i in range(1 if moments.diagonal else n_columns):
            for j in range(n_columns if moments.diagonal else i + 1):
                point[j] = scatter[i * n_columns + j] * reciprocal
            point += n_columns if moments.diagonal else i + 1
        if moments.tails_:
            tails = moments.tails_ + k * N_TAIL_SUMS
            point[0] = moments.weights_[k] / count
            point[1] = 1 / apply_df_step(tails[1] / count, tails[2] / count)
            point += 2
    point[0] = log(moments.background_) if moments.background_ > 0 else 0


cdef void read_coordinates(const double* point, Moments reference, Moments out) noexcept nogil:
    """Convert `point` to moments whose total count equals that of `reference`."""
    cdef index i, j, k, n_columns = out.n_columns, stride = count_component_coordinates(out)
    cdef double total = 0, target = reference.sum_counts() + reference.background_, count, weight
    cdef double min_count = MIN_WEIGHT_FRACTION * target
    cdef const double* source
    cdef double* scatter
    out.copy_from(reference)
    if reference.background_ > min_count:
        total = out.background_ = min(exp(point[out.n_components * stride]), target)
    for k in range(out.n_components):
        out.weights_[k] = min(exp(point[k * stride]), target)
        total += out.weights_[k] if reference.get_count(k) > min_count else 0
    if reference.background_ > min_count:
        out.background_ *= target / total
    for k in range(out.n_components):
        if not reference.get_count(k) > min_count:
            out.weights_[k] = reference.weights_[k]
            continue
        source, scatter = point + k * stride, out.get_scatter(k)
        weight = count = out.weights_[k] * (target / total)
        if out.tails_:
            weight *= max(source[stride - 2], 0.0)
            out.tails_[k * N_TAIL_SUMS], out.tails_[k * N_TAIL_SUMS + 2] = count, 0
            out.tails_[k * N_TAIL_SUMS + 1] = count * max(source[stride - 1], 0.0)
        out.weights_[k] = weight
        copy_doubles(out.get_mean(k), source + 1, n_columns)
        source += 1 + n_columns
        for i in range(1 if out.diagonal else n_columns):
            for j in range(n_columns if out.diagonal else i + 1):
                scatter[i * n_columns + j] = source[j] * weight
            source += i + 1
        if not out.diagonal:
            mirror_lower_triangle(scatter, n_columns)


cdef void write_scales(Moments moments, const double* min_variances, double* scales) noexcept nogil:
    """Write the square root of each coordinate's information, as if columns were independent."""
    cdef index i, j, k, n_columns = moments.n_columns
    cdef double root, variance
    cdef double* reciprocals
    for k in range(moments.n_components):
        root = sqrt(max(moments.get_count(k), 0.0))
        scales[0], reciprocals = root, scales + 1
        for j in range(n_columns):
            variance = moments.get_variance(k, j) + min_variances[j] if root > 0 else 0
            reciprocals[j] = 0
            if variance > get_resolvable_variance(moments.get_mean(k)[j]):
                reciprocals[j] = 1 / sqrt(variance)
        scales += 1 + n_columns
        for i in range(n_columns):
            for j in range(0 if moments.diagonal else i):
                scales[j] = root * reciprocals[i] * reciprocals[j]
            scales += 0 if moments.diagonal else i
            scales[0] = root * sqrt(0.5) * reciprocals[i] * reciprocals[i]
            scales += 1
        scale_doubles(reciprocals, root, n_columns)
        if moments.tails_:
            scales[0], scales[1] = 0, root * sqrt(<double> n_columns)
            scales += 2
    scales[0] = sqrt(moments.background_)


cdef double compute_scaled_dot(
    const double* a, const double* b, const double* scales, index length
) noexcept nogil:
    """Return the dot product of `a * scales` and `b * scales`, whose `length` is padded."""
    cdef double sums[N_PARTIAL_SUMS]
    cdef double total = 0
    cdef index i, j
    for j in range(N_PARTIAL_SUMS):
        sums[j] = 0
    for i from 0 <= i < length by N_PARTIAL_SUMS:
        for j in range(N_PARTIAL_SUMS):
            sums[j] += (a[i + j] * scales[i + j]) * (b[i + j] * scales[i + j])
    for j in range(N_PARTIAL_SUMS):
        total += sums[j]
    return total


@cython.final
@cython.no_gc
cdef class LbfgsHistory(Arena):
    def __cinit__(self, index length):
        cdef index i
        self.preallocate((2 + 2 * N_SECANTS) * get_padded_bytes(length))
        self.length = length
        self.point, self.em_step = self.alloc_zeros(length), self.alloc_zeros(length)
        for i in range(N_SECANTS):
            self.point_changes[i] = self.alloc_doubles(length)
            self.step_changes[i] = self.alloc_doubles(length)

    cdef void add_point(self, Moments input_moments, Moments moments) noexcept nogil:
        """Move to `input_moments`, from which one EM step leads to `moments`."""
        cdef index i, oldest = N_SECANTS - 1
        cdef double* point_change = self.point_changes[oldest]
        cdef double* step_change = self.step_changes[oldest]
        copy_doubles(point_change, self.point, self.length)
        copy_doubles(step_change, self.em_step, self.length)
        write_coordinates(input_moments, self.point)
        write_coordinates(moments, self.em_step)
        for i in range(self.length):
            self.em_step[i] -= self.point[i]
            point_change[i] = self.point[i] - point_change[i]
            step_change[i] = step_change[i] - self.em_step[i]
        if self.has_point:
            for i in range(oldest, 0, -1):
                self.point_changes[i] = self.point_changes[i - 1]
                self.step_changes[i] = self.step_changes[i - 1]
            self.point_changes[0], self.step_changes[0] = point_change, step_change
        self.n_secants = min(self.n_secants + self.has_point, oldest + self.has_point)
        self.has_point = True

    cdef void write_direction(self, const double* scales, double* direction) noexcept nogil:
        """Apply the inverse curvature to `em_step`, by the two-loop recursion of L-BFGS."""
        cdef double curvatures[N_SECANTS]
        cdef double alphas[N_SECANTS]
        cdef double squared_norm, curvature, beta
        cdef double* s
        cdef double* y
        cdef index i, length = self.length
        copy_doubles(direction, self.em_step, length)
        for i in range(self.n_secants):
            s, y = self.point_changes[i], self.step_changes[i]
            squared_norm = compute_scaled_dot(s, s, scales, length)
            curvature = compute_scaled_dot(s, y, scales, length)
            # A negative curvature is mirrored, so that the run keeps moving away from a saddle.
            curvatures[i] = max(fabs(curvature), squared_norm / MAX_CONVERGENCE_FACTOR, MIN_DIVISOR)
            if curvature < curvatures[i] and squared_norm > 0:
                add_scaled(y, (curvatures[i] - curvature) / squared_norm, s, length)
            alphas[i] = compute_scaled_dot(s, direction, scales, length) / curvatures[i]
            add_scaled(direction, -alphas[i], y, length)
        for i in reversed(range(self.n_secants)):
            s, y = self.point_changes[i], self.step_changes[i]
            beta = compute_scaled_dot(y, direction, scales, length) / curvatures[i]
            add_scaled(direction, alphas[i] - beta, s, length)
