# Finding the best split of each component's rows, and its log-likelihood gain.

cdef enum:
    N_BINS = 16
    POWER_ITERATIONS = 3
    MIN_ROWS_PER_HALF = 5

cdef extern from *:
    # Keeps the ranges, variances and weights that are divisors or arguments of log positive.
    const double SPLIT_EPSILON "1e-100"
    # A half with at most this fraction of the weight is empty, up to rounding error.
    const double MIN_HALF_FRACTION "1e-14"


cdef struct Split:
    # One half is the rows whose bin along `direction` is in [`first`, `stop`).
    double gain
    index direction
    index first
    index stop


@cython.final
@cython.no_gc
cdef class SplitWorkspace(Arena):
    """Finds the best split of one component's rows along a column or their principal axis."""

    cdef const double* points
    cdef const double* weights
    cdef const index* members
    cdef index n_members, n_columns, bin_stride
    # For each direction (the columns, then the principal axis): the variance of the rounding
    # error, and the map from values to bins.
    cdef double* rounding_variances
    cdef double* minima
    cdef double* maxima
    cdef double* scales
    # Indexed by bin and direction.
    cdef double* histogram
    cdef double* mean
    cdef double* axis
    cdef double* next_axis
    cdef double* projections
    # For each half: the sum of weights, the sum of squared weights, and each column's first and
    # second moments.
    cdef double* sums
    cdef double* variances
    cdef double* precisions
    cdef int64_t* sides

    def __cinit__(self, StandardizedRows standardized not None, Quantization quantization not None):
        cdef index j, n_columns = standardized.n_columns, n_rows = standardized.n_rows
        self.is_scratch = True
        self.points = standardized.points_
        self.weights = standardized.weights
        self.n_columns, self.bin_stride = n_columns, round_up(n_columns + 1, LANES)
        self.rounding_variances = self.alloc_zeros(self.bin_stride)
        self.sides = self.alloc_int64s(n_rows)
        for j in range(n_columns):
            self.rounding_variances[j] = (quantization.steps_[j] / standardized.scales[j]) ** 2 / 12
        self.minima = self.alloc_zeros(self.bin_stride)
        self.maxima = self.alloc_zeros(self.bin_stride)
        self.scales = self.alloc_zeros(self.bin_stride)
        self.histogram = self.alloc_doubles(N_BINS * self.bin_stride)
        self.mean, self.axis = self.alloc_doubles(n_columns), self.alloc_doubles(n_columns)
        self.next_axis, self.projections = self.alloc_doubles(n_columns), self.alloc_doubles(n_rows)
        self.sums = self.alloc_doubles(4 * n_columns + 4)
        self.variances, self.precisions = (
            self.alloc_doubles(n_columns), self.alloc_doubles(n_columns)
        )

    cdef inline const double* get_member(self, index i) noexcept nogil:
        return self.points + self.members[i] * self.n_columns

    cdef inline double get_weight(self, index i) noexcept nogil:
        return self.weights[self.members[i]]

    cdef inline index get_bin_index(self, double value, index direction) noexcept nogil:
        return <index> ((value - self.minima[direction]) * self.scales[direction])

    cdef void project_on_principal_axis(self) noexcept nogil:
        """Set `projections`. The axis is found by power iteration, starting from the first row."""
        cdef index iteration, i, n_columns = self.n_columns
        cdef double total = 0, center, coefficient
        if n_columns == 1:
            fill(self.projections, 0, self.n_members)
            return
        fill(self.mean, 0, n_columns)
        for i in range(self.n_members):
            add_scaled(self.mean, self.get_weight(i), self.get_member(i), n_columns)
            total += self.get_weight(i)
        scale_doubles(self.mean, 1 / total, n_columns)
        add_scaled(copy_doubles(self.axis, self.get_member(0), n_columns), -1, self.mean, n_columns)
        for iteration in range(POWER_ITERATIONS + 1):
            scale_doubles(
                self.axis, 1 / sqrt(dot(self.axis, self.axis, n_columns) + DBL_MIN), n_columns
            )
            center = dot(self.axis, self.mean, n_columns)
            fill(self.next_axis, 0, n_columns)
            for i in range(self.n_members):
                self.projections[i] = dot(self.axis, self.get_member(i), n_columns) - center
                if iteration < POWER_ITERATIONS:
                    coefficient = self.get_weight(i) * self.projections[i]
                    add_scaled(self.next_axis, coefficient, self.get_member(i), n_columns)
            if iteration < POWER_ITERATIONS:
                copy_doubles(self.axis, self.next_axis, n_columns)
        self.rounding_variances[n_columns] = 0
        for i in range(n_columns):
            self.rounding_variances[n_columns] += self.rounding_variances[i] * self.axis[i] ** 2

    cdef void build_histograms(self) noexcept nogil:
        cdef index i, j, bin_index, n_columns = self.n_columns
        cdef const double* point
        cdef double* minima = self.minima
        cdef double* maxima = self.maxima
        fill(minima, INFINITY, n_columns + 1)
        fill(maxima, -INFINITY, n_columns + 1)
        for i in range(self.n_members):
            point = self.get_member(i)
            for j in range(n_columns):
                minima[j], maxima[j] = min(minima[j], point[j]), max(maxima[j], point[j])
            minima[n_columns] = min(minima[n_columns], self.projections[i])
            maxima[n_columns] = max(maxima[n_columns], self.projections[i])
        for j in range(n_columns + 1):
            self.scales[j] = (N_BINS - 0.5) / (maxima[j] - minima[j] + SPLIT_EPSILON)
        fill(self.histogram, 0, N_BINS * self.bin_stride)
        for i in range(self.n_members):
            point = self.get_member(i)
            for j in range(n_columns):
                bin_index = self.get_bin_index(point[j], j)
                self.histogram[bin_index * self.bin_stride + j] += self.get_weight(i)
            bin_index = self.get_bin_index(self.projections[i], n_columns)
            self.histogram[bin_index * self.bin_stride + n_columns] += self.get_weight(i)

    cdef Split find_best_split(self) noexcept nogil:
        """Score each prefix of the bins, and each single bin, against the remaining bins."""
        cdef Split best = Split(-INFINITY, 0, 0, 0)
        cdef BinMoments all_bins, leading, single
        cdef index start, bin_index
        cdef vec bin_variances, unsplit_score
        self.project_on_principal_axis()
        self.build_histograms()
        for start from 0 <= start <= self.n_columns by LANES:
            bin_variances = load(self.rounding_variances + start) * load(self.scales + start)
            bin_variances = bin_variances * load(self.scales + start) + 1.0 / 12
            all_bins = leading = create_bin_moments(splat(0), 0)
            for bin_index in range(N_BINS):
                single = create_bin_moments(
                    load(self.histogram + bin_index * self.bin_stride + start), bin_index
                )
                all_bins = add_bin_moments(all_bins, single, 1)
            unsplit_score = score_bin_moments(all_bins, bin_variances)
            for bin_index in range(N_BINS - 1):
                single = create_bin_moments(
                    load(self.histogram + bin_index * self.bin_stride + start), bin_index
                )
                leading = add_bin_moments(leading, single, 1)
                update_best_split(
                    &best, score_bin_split(leading, all_bins, bin_variances) - unsplit_score, start,
                    0, bin_index,
                )
                update_best_split(
                    &best, score_bin_split(single, all_bins, bin_variances) - unsplit_score, start,
                    bin_index, bin_index,
                )
        return best

    cdef double split_members(self, index k, bint diagonal, int64_t* halves) noexcept nogil:
        """Set each member's entry in `halves` to 2k or 2k + 1, and return the gain."""
        cdef index i, bin_index
        cdef Split split = (
            self.find_best_split() if self.n_members > 1 else Split(-INFINITY, 0, 0, 0)
        )
        cdef double gain = -INFINITY
        if diagonal and self.n_columns > 1 and self.n_members > 1:
            gain = self.find_multivariate_split(self.sides)
        for i in range(self.n_members):
            halves[self.members[i]] = 2 * k
            if gain > split.gain:
                halves[self.members[i]] += self.sides[i]
            elif split.gain > -INFINITY:
                bin_index = self.get_bin_index(
                    self.get_member(i)[split.direction] if split.direction < self.n_columns else
                    self.projections[i],
                    split.direction,
                )
                halves[self.members[i]] += split.first <= bin_index < split.stop
        return gain if gain > split.gain else split.gain

    cdef double find_multivariate_split(self, int64_t* sides) noexcept nogil:
        """Split by the principal axis or by distance from the mean. Return the larger gain.

        With diagonal covariances either split can reduce the variance of every column, which the
        one-dimensional histograms cannot detect.
        """
        cdef index i, j, n_columns = self.n_columns
        cdef double gains[2]
        cdef double unsplit_score, distance
        cdef int kind
        memset(sides, 0, self.n_members * sizeof(int64_t))
        unsplit_score = self.score_halves(sides)
        if unsplit_score == -INFINITY:
            return unsplit_score
        for j in range(n_columns):
            self.precisions[j] = 1 / self.variances[j]
        for i in range(self.n_members):
            distance = 0
            for j in range(n_columns):
                distance += (self.get_member(i)[j] - self.mean[j]) ** 2 * self.precisions[j]
            sides[i] = (self.projections[i] > 0) + 2 * (distance > n_columns)
        for kind in range(2):
            gains[kind] = self.score_halves(sides, kind) - unsplit_score
            if not (self.sums[0] and self.sums[2 * n_columns + 2]):
                gains[kind] = -INFINITY
        kind = gains[1] > gains[0]
        for i in range(self.n_members):
            sides[i] = sides[i] >> kind & 1
        return gains[kind]

    cdef double score_halves(self, const int64_t* sides, int bit=0) noexcept nogil:
        """Return the log-likelihood of a diagonal Gaussian per half, minus an overfitting penalty.

        The last half's variances remain in `variances`.
        """
        cdef index i, j, n_columns = self.n_columns
        cdef double weight, total = 0
        cdef double* sums
        cdef const double* point
        fill(self.sums, 0, 4 * n_columns + 4)
        for i in range(self.n_members):
            sums = self.sums + (sides[i] >> bit & 1) * (2 * n_columns + 2)
            point = self.get_member(i)
            weight = self.get_weight(i)
            sums[0], sums[1] = sums[0] + weight, sums[1] + weight * weight
            for j in range(n_columns):
                sums[2 + j] += weight * (point[j] - self.mean[j])
                sums[2 + n_columns + j] += weight * (point[j] - self.mean[j]) ** 2
        for i in range(2):
            sums = self.sums + i * (2 * n_columns + 2)
            if sums[0] > 0:
                if sums[0] * sums[0] < MIN_ROWS_PER_HALF * sums[1]:
                    return -INFINITY
                for j in range(n_columns):
                    self.variances[j] = self.rounding_variances[j] + SPLIT_EPSILON + max(
                        sums[2 + n_columns + j] / sums[0] - (sums[2 + j] / sums[0]) ** 2, 0.0
                    )
                total += sums[0] * (log(sums[0]) - 0.5 * sum_logs(self.variances, n_columns, 1))
                total -= 2 * n_columns * sums[1] / sums[0]
        return total


cdef struct BinMoments:
    vec weight
    vec first_moment
    vec second_moment


cdef inline BinMoments create_bin_moments(vec weight, double bin_index) noexcept nogil:
    return BinMoments(weight, weight * bin_index, weight * (bin_index * bin_index))


cdef inline BinMoments add_bin_moments(BinMoments a, BinMoments b, double sign) noexcept nogil:
    return BinMoments(
        a.weight + b.weight * sign, a.first_moment + b.first_moment * sign,
        a.second_moment + b.second_moment * sign,
    )


cdef inline vec score_bin_moments(BinMoments bins, vec bin_variances) noexcept nogil:
    """Return the log-likelihood of a weighted Gaussian, up to terms common to all splits."""
    cdef vec weight = vmax(bins.weight, splat(SPLIT_EPSILON)), mean = bins.first_moment / weight
    cdef vec variance = vmax(bins.second_moment / weight - mean * mean, splat(0)) + bin_variances
    return bins.weight * vlog(weight / vsqrt(variance))


cdef inline vec score_bin_split(
    BinMoments part, BinMoments all_bins, vec bin_variances
) noexcept nogil:
    cdef BinMoments rest = add_bin_moments(all_bins, part, -1)
    cdef vec smaller = -vmax(-part.weight, -rest.weight)
    return where_less(
        all_bins.weight * MIN_HALF_FRACTION, smaller,
        score_bin_moments(part, bin_variances) + score_bin_moments(rest, bin_variances),
        splat(-INFINITY),
    )


cdef inline void update_best_split(
    Split* best, vec gains, index start, index first, index last
) noexcept nogil:
    cdef double lanes[LANES]
    cdef int lane
    if not lanes_less(splat(best.gain), gains):
        return
    store(lanes, gains)
    for lane in range(LANES):
        if lanes[lane] > best.gain:
            best[0] = Split(lanes[lane], start + lane, first, last + 1)


@cython.final
@cython.no_gc
cdef class SplitFinder(Arena):
    cdef StandardizedRows standardized
    cdef ObjectArray workspaces
    cdef index n_components
    cdef bint diagonal
    cdef double* gains
    cdef int64_t* halves
    # Row indices sorted by component, and the offset of each component's first row.
    cdef index* members
    cdef index* member_offsets

    def __cinit__(
        self, StandardizedRows standardized not None, index n_components,
        Quantization quantization not None, bint diagonal, index n_threads,
    ):
        standardized.require_untransformed()
        quantization.require_columns(standardized.n_columns)
        if n_components < 1:
            raise ValueError(f"n_components must be at least 1, got {n_components}")
        self.standardized, self.n_components, self.diagonal = standardized, n_components, diagonal
        self.workspaces = ObjectArray([
            SplitWorkspace(standardized, quantization)
            for _ in range(max(min(n_threads, n_components, <index> MAX_SEARCH_WORKERS), 1))
        ])
        self.gains, self.halves = (
            self.alloc_doubles(n_components), self.alloc_int64s(standardized.n_rows)
        )
        self.members = self.alloc_indices(standardized.n_rows)
        self.member_offsets = self.alloc_indices(n_components + 2)

    def find_splits(self, labels not None):
        cdef BufferView buffer = get_buffer(
            labels, self.standardized.n_rows, writable=False, integers=True
        )
        if not 0 <= labels.min() <= labels.max() < self.n_components:
            raise ValueError(
                f"labels must be in [0, {self.n_components}), "
                f"got values from {labels.min()} to {labels.max()}"
            )
        with nogil:
            self.split_components(buffer.integers)
        return (
            self.get_view(self.gains, (self.n_components,)),
            self.get_view(self.halves, labels.shape, INT64),
        )

    cdef int split_components(self, const int64_t* labels) except -1 nogil:
        cdef index k, row
        cdef index* ends = (
            <index*> memset(self.member_offsets, 0, (self.n_components + 2) * sizeof(index)) + 1
        )
        for row in range(self.standardized.n_rows):
            ends[labels[row] + 1] += 1
        for k in range(self.n_components):
            ends[k + 1] += ends[k]
        for row in range(self.standardized.n_rows):
            self.members[ends[labels[row]]] = row
            ends[labels[row]] += 1
        return parallel_for(
            <ItemFunction> SplitFinder.run_split_task, <void*> self, self.n_components,
            self.workspaces.size,
        )

    cdef int run_split_task(self, index k, index worker_index) except -1 nogil:
        cdef void* workspace = self.workspaces.pointers[worker_index]
        (<SplitWorkspace> workspace).members = self.members + self.member_offsets[k]
        (<SplitWorkspace> workspace).n_members = self.member_offsets[k + 1] - self.member_offsets[k]
        self.gains[k] = (<SplitWorkspace> workspace).split_members(k, self.diagonal, self.halves)
        return 0
