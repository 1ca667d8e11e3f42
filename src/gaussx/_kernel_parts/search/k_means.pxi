# Seeding by k-means++ (Arthur and Vassilvitskii 2007), Lloyd's iteration, and Ward's merging.

cdef enum:
    # Up to this many sums per lane, masked sums over all rows are faster than a scatter-add.
    MAX_SUMS_PER_LANE = 12

cdef extern from *:
    # Lloyd's algorithm stops when half the mean squared distance decreases by at most this.
    # Without it, k-means always runs to `max_iterations`.
    const double KMEANS_TOLERANCE "1e-3"


cdef inline index count_trials(index n_centers) noexcept nogil:
    """Return the trials per seed: about 2 + log(n_centers), as a multiple of COMPONENT_GROUP."""
    return COMPONENTS_PER_GROUP * <index> ceil((2 + log(n_centers)) / (COMPONENTS_PER_GROUP + 1))


@cython.final
@cython.no_gc
cdef class KMeans(Arena):
    """Workspace for up to `max_centers` centers, for any standardization of the same rows."""

    cdef index n_centers, n_columns
    cdef double* centers
    cdef double* weights
    cdef double* sums
    # For each row: the index of its center, and its squared distance from the nearest seed.
    cdef double* labels
    cdef double* min_distances
    # For each strip: the sum of weight * `min_distances`.
    cdef double* strip_potentials
    cdef double* trial_distances
    cdef double* table
    cdef double* zeros_
    cdef double* signs
    # For each center: the minimum Ward cost of a merge, and the other center of that merge.
    cdef double* merge_costs
    cdef index* merge_targets

    def __cinit__(self, StandardizedRows standardized not None, index max_centers):
        if max_centers < 1:
            raise ValueError(f"max_centers must be at least 1, got {max_centers}")
        standardized.ensure_strips()
        cdef index n_trials = count_trials(max_centers), n_padded = standardized.n_padded
        self.is_scratch, self.n_columns = True, standardized.n_columns
        max_centers = max(max_centers, n_trials)
        self.centers = self.alloc_doubles(max_centers * self.n_columns)
        self.sums = self.alloc_doubles(max_centers * self.n_columns)
        self.weights, self.merge_costs = (
            self.alloc_doubles(max_centers), self.alloc_doubles(max_centers)
        )
        self.zeros_, self.signs = self.alloc_zeros(max_centers), self.alloc_doubles(max_centers)
        self.merge_targets = self.alloc_indices(max_centers)
        self.table = self.alloc_doubles((max_centers + 1) * TABLE_STRIDE)
        self.labels, self.min_distances = self.alloc_doubles(n_padded), self.alloc_doubles(n_padded)
        self.strip_potentials = self.alloc_doubles(n_padded // STRIP_ROWS)
        self.trial_distances = self.alloc_doubles(n_trials * n_padded)

    cdef inline double* get_center(self, index k) noexcept nogil:
        return self.centers + k * self.n_columns

    cdef double sum_strip_potentials(self, StandardizedRows standardized) noexcept nogil:
        cdef index row
        cdef double total = 0
        for row from 0 <= row < standardized.n_padded by STRIP_ROWS:
            self.strip_potentials[row // STRIP_ROWS] = sum_weighted(
                self.min_distances + row, standardized.weights + row, STRIP_ROWS
            )
            total += self.strip_potentials[row // STRIP_ROWS]
        return total

    cdef index sample_row(self, StandardizedRows standardized, double threshold) noexcept nogil:
        """Return the row at which the cumulative potential exceeds `threshold`.

        A row with potential 0 is never selected, even with rounding error.
        """
        cdef index strip, row, start = 0, selected_row = 0
        for strip in range(standardized.n_padded // STRIP_ROWS):
            if self.strip_potentials[strip] > 0:
                start = strip * STRIP_ROWS
                if threshold < self.strip_potentials[strip]:
                    break
                threshold -= self.strip_potentials[strip]
        for row in range(start, start + STRIP_ROWS):
            if self.min_distances[row] * standardized.weights[row] > 0:
                selected_row = row
                threshold -= self.min_distances[row] * standardized.weights[row]
                if threshold < 0:
                    break
        return selected_row

    cdef int seed_centers(
        self, StandardizedRows standardized, index n_centers, index n_trials, RngState* rng
    ) except -1 nogil:
        """Select distinct rows as centers by k-means++, or by weight alone if `n_trials` is 0.

        If there are too few such rows, the remaining centers are copies of center 0.
        """
        cdef index k, row
        cdef double total_potential
        self.n_centers = n_centers
        fill(self.min_distances, 1, standardized.n_padded)
        for k in range(n_centers):
            check_interrupt()
            total_potential = self.sum_strip_potentials(standardized)
            if k and not total_potential > 0:
                copy_doubles(self.get_center(k), self.get_center(0), self.n_columns)
            elif n_trials == 0:
                row = self.sample_row(standardized, total_potential * next_uniform(rng))
                copy_doubles(self.get_center(k), standardized.get_point(row), self.n_columns)
                self.min_distances[row] = 0
            else:
                self.select_best_trial(standardized, k, n_trials if k else 1, total_potential, rng)
        return 0

    cdef void select_best_trial(
        self, StandardizedRows standardized, index k, index n_trials, double total_potential,
        RngState* rng,
    ) noexcept nogil:
        """Sample `n_trials` rows, and set center k to the one that minimizes the potential."""
        cdef index trial, row, best = 0, n_columns = self.n_columns
        cdef index n_padded = standardized.n_padded
        cdef double potential, min_potential = INFINITY
        cdef double* distances
        for trial in range(n_trials):
            row = self.sample_row(standardized, total_potential * next_uniform(rng))
            copy_doubles(self.sums + trial * n_columns, standardized.get_point(row), n_columns)
        fill(self.signs, 1, n_trials)
        compute_euclidean_distances(
            standardized.strips, n_padded, n_columns, n_trials, self.sums, self.zeros_, self.signs,
            self.trial_distances, n_padded, NULL,
        )
        for trial in range(n_trials if k else 0):
            distances = self.trial_distances + trial * n_padded
            for row from 0 <= row < n_padded by LANES:
                store(
                    distances + row, -vmax(-load(distances + row), -load(self.min_distances + row))
                )
            potential = sum_weighted(distances, standardized.weights, n_padded)
            if potential < min_potential:
                best, min_potential = trial, potential
        copy_doubles(self.min_distances, self.trial_distances + best * n_padded, n_padded)
        copy_doubles(self.get_center(k), self.sums + best * n_columns, n_columns)

    cdef double assign_rows(self, StandardizedRows standardized) except? -1 nogil:
        """Assign each row to its nearest center. Return the weighted sum of squared distances."""
        cdef index row, n_rows
        cdef double total = 0
        cdef double* max_scores = self.table + self.n_centers * TABLE_STRIDE
        fill(self.signs, -1, self.n_centers)
        for row from 0 <= row < standardized.n_padded by TILE_ROWS:
            n_rows = min(standardized.n_padded - row, <index> TILE_ROWS)
            check_interrupt()
            compute_euclidean_distances(
                standardized.strips + row * self.n_columns, n_rows, self.n_columns, self.n_centers,
                self.centers, self.zeros_, self.signs, self.table, TABLE_STRIDE, NULL,
            )
            compute_argmax(self.table, self.n_centers, n_rows, max_scores, self.labels + row)
            total -= sum_weighted(max_scores, standardized.weights + row, n_rows)
        return total

    cdef void update_centers(self, StandardizedRows standardized) noexcept nogil:
        """Set each nonempty cluster's center to the mean of its rows."""
        cdef index k, n_columns = self.n_columns
        if self.n_centers * (n_columns + 1) <= MAX_SUMS_PER_LANE * LANES:
            for k in range(self.n_centers):
                self.sum_across_rows(standardized, k)
        else:
            self.sum_row_by_row(standardized)
        for k in range(self.n_centers):
            if self.weights[k] > 0:
                scale_doubles(
                    copy_doubles(self.get_center(k), self.sums + k * n_columns, n_columns),
                    1 / self.weights[k], n_columns,
                )

    cdef void sum_row_by_row(self, StandardizedRows standardized) noexcept nogil:
        cdef index row, k, n_columns = self.n_columns
        fill(self.weights, 0, self.n_centers)
        fill(self.sums, 0, self.n_centers * n_columns)
        for row in range(standardized.n_rows):
            k = <index> self.labels[row]
            self.weights[k] += standardized.weights[row]
            add_scaled(
                self.sums + k * n_columns, standardized.weights[row], standardized.get_point(row),
                n_columns,
            )

    cdef void sum_across_rows(self, StandardizedRows standardized, index k) noexcept nogil:
        cdef index row, j, n_columns = self.n_columns
        cdef double* weights = self.trial_distances
        cdef vec difference, weight, total = init_sum()
        for row from 0 <= row < standardized.n_padded by LANES:
            difference = load(self.labels + row) - <double> k
            weight = where_less(
                splat(0), difference * difference, splat(0), load(standardized.weights + row)
            )
            total = total + weight
            store(weights + row, weight)
        self.weights[k] = lane_sum(total)
        for j in range(n_columns):
            self.sums[k * n_columns + j] = sum_weighted(
                standardized.strips + j * STRIP_ROWS, weights, standardized.n_padded, n_columns
            )

    cdef int run_lloyd(self, StandardizedRows standardized, index max_iterations) except -1 nogil:
        """Run Lloyd's algorithm until KMEANS_TOLERANCE or `max_iterations` is reached."""
        cdef index _iteration
        cdef double distances, total_weight, previous = INFINITY
        for _iteration in range(max_iterations):
            distances = self.assign_rows(standardized)
            self.update_centers(standardized)
            total_weight = sum_doubles(self.weights, self.n_centers)
            if previous - distances <= 2 * KMEANS_TOLERANCE * total_weight:
                break
            previous = distances
        return 0

    cdef void write_moments(self, StandardizedRows standardized, Moments out) noexcept nogil:
        cdef index row, k, j
        for row in range(standardized.n_rows):
            k = <index> self.labels[row]
            for j in range(self.n_columns):
                out.get_scatter(k)[j] += standardized.weights[row] * (
                    (standardized.get_point(row)[j] - self.get_center(k)[j])
                    * standardized.scales[j]
                ) ** 2
        for k in range(self.n_centers):
            out.weights_[k] = self.weights[k]
            standardized.unstandardize_point(self.get_center(k), out.get_mean(k))

    cdef int merge_centers(self, index n_target) except -1 nogil:
        """Merge the pair with the minimum Ward cost until `n_target` centers remain."""
        cdef index k, n_retained = 0
        for k in range(self.n_centers):
            self.weights[k] = max(self.weights[k], DBL_MIN)
        for k in range(self.n_centers):
            self.find_merge_target(k)
        for k in range(self.n_centers - n_target):
            check_interrupt()
            self.merge_closest_pair()
        for k in range(self.n_centers):
            if self.weights[k] > 0:
                memmove(
                    self.get_center(n_retained), self.get_center(k), self.n_columns * sizeof(double)
                )
                n_retained += 1
        self.n_centers = n_target
        return 0

    cdef int find_merge_target(self, index k) except -1 nogil:
        cdef index other
        cdef double cost
        self.merge_costs[k], self.merge_targets[k] = INFINITY, -1
        for other in range(self.n_centers):
            if other != k and self.weights[other] > 0:
                cost = self.weights[other] / (self.weights[k] + self.weights[other])
                cost *= get_squared_distance(
                    self.get_center(k), self.get_center(other), self.n_columns
                )
                cost *= self.weights[k]
                if cost < self.merge_costs[k] or self.merge_targets[k] < 0:
                    self.merge_costs[k], self.merge_targets[k] = cost, other
        return 0

    cdef int merge_closest_pair(self) except -1 nogil:
        cdef index k, retained = -1
        for k in range(self.n_centers):
            if (
                self.weights[k] > 0
                and (retained < 0 or self.merge_costs[k] < self.merge_costs[retained])
            ):
                retained = k
        cdef index removed = self.merge_targets[retained]
        self.weights[retained] += self.weights[removed]
        cdef double fraction = self.weights[removed] / self.weights[retained]
        for k in range(self.n_columns):
            self.get_center(retained)[k] += fraction * (
                self.get_center(removed)[k] - self.get_center(retained)[k]
            )
        self.weights[removed] = 0
        # Under Ward's criterion, a merged cluster is never nearer to a third than both parts were,
        # so the other merge targets stay valid.
        for k in range(self.n_centers):
            if self.weights[k] > 0 and (
                k == retained
                or self.merge_targets[k] == retained
                or self.merge_targets[k] == removed
            ):
                self.find_merge_target(k)
        return 0
