# Split-and-merge proposals, which lead from one optimum to starts near it (Ueda et al. 2000).
#
# A move removes a component, by merging or dropping it, and reuses its index for one half of a
# split component. A proposal applies one or more moves that touch different components.

cdef enum ComponentRole:
    UNCHANGED
    # Receives a removed component, so no other move may touch it.
    MERGE_TARGET
    REMOVED
    SPLIT

cdef enum:
    NO_SPLIT = -1
    # If emptying a component has a gain, this many of the cheapest merges are proposed alone.
    MAX_MERGE_PROPOSALS = 2

cdef extern from *:
    # A narrow copy's width relative to its source, and its relative weight per unit of that width.
    const double MIN_COPY_WIDTH "0.25"
    const double COPY_WIDTH_RANGE "0.6"
    const double COPY_WEIGHT_PER_WIDTH "0.3"


cdef struct SplitMergeOptions:
    # `SplitMergeOptions` in `_em/proposals.py` documents these.
    double min_weight, min_gain
    bint adds_component
    double empty_component_gain, narrow_copy_fraction


@cython.final
@cython.no_gc
cdef class SplitMergeProposer(Proposer):
    cdef GaussianMStep m_step
    cdef StandardizedRows standardized
    cdef SplitMergeOptions options
    cdef LabelMatcher label_matcher
    cdef object compute_full_costs
    cdef index n_components
    # The optimum, and each of its components merged with its merge target.
    cdef Moments moments, merged_moments
    cdef Components components, merged_components
    # Three results that are computed on demand, once per `set_moments`.
    cdef MergeCosts merge_costs
    cdef SplitFinder splits
    cdef Partition halves
    cdef bint has_costs, has_splits, has_halves, has_improving_moves
    # By component: the cost of removing it. Then the components by increasing cost.
    cdef double* removal_costs
    cdef int64_t* removal_order
    # The first `n_splittable` are the components that can be split, best first.
    cdef int64_t* split_order
    cdef index n_splittable
    # The moves of the current proposal.
    cdef ComponentRole* roles
    cdef index* removed_components
    cdef index* split_components
    cdef index n_moves
    # Scratch memory.
    cdef Moments pair, unordered
    cdef double* vector
    cdef double* sort_keys
    cdef int64_t* sort_scratch

    def __init__(
        self, GaussianMStep m_step not None, StandardizedRows standardized not None,
        Quantization quantization not None, options, LabelMatcher label_matcher=None,
        compute_full_costs=None, index n_threads=1,
    ):
        cdef index n_components = m_step.n_components, n_columns = m_step.n_columns
        cdef bint diagonal = m_step.diagonal
        self.options = SplitMergeOptions(
            options.min_weight, options.min_gain, options.adds_component,
            options.empty_component_gain, options.narrow_copy_fraction,
        )
        self.is_scratch, self.n_components = True, n_components
        self.m_step, self.standardized = m_step, standardized
        self.label_matcher, self.compute_full_costs = label_matcher, compute_full_costs
        self.moments, self.components = m_step.allocate_moments(), m_step.allocate_components()
        self.components.require_shape(n_components, standardized.n_columns)
        if not self.options.adds_component:
            self.merged_moments = m_step.allocate_moments()
            self.merged_components = m_step.allocate_components()
        cdef index n_proposed = n_components + self.options.adds_component
        self.proposal = create_zero_moments(n_proposed, n_columns, diagonal, False)
        self.pair = create_zero_moments(2, n_columns, diagonal, False)
        if label_matcher is not None:
            require_moments_shape(label_matcher.class_moments, n_proposed, n_columns)
            self.unordered = create_zero_moments(n_proposed, n_columns, diagonal, False)
        self.merge_costs = MergeCosts(
            self.components, self.merged_components, standardized.rows, n_threads
        )
        self.splits = SplitFinder(
            standardized, self.components.count_terms(), quantization, diagonal, n_threads
        )
        self.halves = Partition(standardized, 2 * n_components, diagonal)
        self.removal_costs = self.alloc_doubles(n_components)
        self.removal_order = self.alloc_int64s(n_components)
        self.split_order = self.alloc_int64s(n_components)
        self.roles = <ComponentRole*> self.alloc_array(n_components + 1, sizeof(ComponentRole))
        self.removed_components = self.alloc_indices(n_components + 1)
        self.split_components = self.alloc_indices(n_components + 1)
        cdef index n_sorted_rows = standardized.n_rows if self.components.box_ else 0
        self.vector = self.alloc_doubles(2 * n_columns)
        self.sort_keys = self.alloc_doubles(
            max(n_sorted_rows, (n_components + 2) * (n_columns + 2))
        )
        self.sort_scratch = self.alloc_int64s(2 * max(n_sorted_rows, n_components))

    def find_merge_targets(self, Moments moments):
        self.load_moments(moments)
        with nogil:
            self.compute_costs()
        return self.get_merge_targets()

    def reinitialize_components(self, Moments moments, indices):
        self.load_moments(moments)
        self.clear_moves()
        for k in dict.fromkeys(indices):
            self.add_move(range(self.n_components)[k], NO_SPLIT)
        cdef bint has_proposal
        with nogil:
            self.relabel_removed_rows()
            has_proposal = self.propose_best_splits()
        return self.copy_proposal() if has_proposal else None

    def replace_cheapest_component(self, Moments moments, Moments cluster, double max_cost):
        self.load_moments(moments)
        create_zero_moments(1, self.pair.n_columns, self.pair.diagonal, False).require_same_shape(
            cluster
        )
        with nogil:
            self.compute_costs()
        cdef index k = self.removal_order[0]
        if self.removal_costs[k] > max_cost:
            return None
        self.clear_moves()
        self.add_move(k, NO_SPLIT)
        self.write_unsplit_components()
        pool_component(self.proposal, k, cluster, 0, self.vector)
        self.match_labels()
        return self.copy_proposal()

    cdef int load_moments(self, Moments moments) except -1:
        if self.options.adds_component:
            raise ValueError("this method requires options.adds_component=False, got True")
        self.validate_moments(moments)
        self.set_moments(moments)
        return 0

    cdef list get_merge_targets(self):
        return [self.merge_costs.merge_targets[k] for k in range(self.n_components)]

    cdef int validate_moments(self, Moments moments) except -1:
        return self.m_step.validate_moments(moments)

    cdef void set_moments(self, Moments moments) noexcept nogil:
        self.m_step.convert_moments_into(self.moments, moments)
        self.has_costs = self.has_splits = self.has_halves = False

    cdef bint propose_ranked(self, index rank) except -1 nogil:
        self.clear_moves()
        if self.options.adds_component:
            self.add_move(self.n_components, NO_SPLIT)
            return rank == 0 and self.propose_best_splits()
        if rank == 0:
            self.has_improving_moves = self.propose_improving_moves()
        cdef index merge_rank = rank - self.has_improving_moves
        cdef bint has_proposal = merge_rank < 0
        if not has_proposal and self.options.empty_component_gain > 0:
            has_proposal = merge_rank < MAX_MERGE_PROPOSALS and self.propose_merge(merge_rank)
        if has_proposal:
            self.match_labels()
        return has_proposal

    cdef int propose_random(self, RngState* rng) except -1 nogil:
        """Split the component of a random row. Cheap components are removed more often."""
        self.compute_costs()
        cdef index k = self.n_components, rank = <index> (k * next_uniform(rng) ** 2)
        if not self.options.adds_component:
            k = self.removal_order[rank]
        cdef index row = next_below(rng, self.standardized.n_rows)
        cdef index source = self.merge_costs.labels[row]
        self.clear_moves()
        if source == self.n_components:
            self.add_move(k, NO_SPLIT)
            self.write_unsplit_components()
            self.write_background_cluster(k, row, next_uniform(rng))
        else:
            source = self.merge_costs.merge_targets[k] if source == k else source
            self.add_move(k, source)
            self.write_unsplit_components()
            if next_uniform(rng) > self.options.narrow_copy_fraction:
                self.write_random_split(source, rng)
            else:
                self.write_narrow_copy(
                    source, row, MIN_COPY_WIDTH + COPY_WIDTH_RANGE * next_uniform(rng)
                )
            pool_component(self.proposal, source, self.pair, 0, self.vector)
            pool_component(self.proposal, k, self.pair, 1, self.vector)
        self.match_labels()
        return 0

    cdef bint propose_improving_moves(self) except -1 nogil:
        """Apply at once all moves whose split gains more than their removal costs."""
        self.find_splits()
        if self.compute_full_costs is not None:
            # The subsample only shows whether a pass over all rows is worthwhile.
            if not self.select_improving_moves():
                return False
            with gil:
                self.rank_removals_on_full_data()
        if not self.select_improving_moves():
            return False
        self.write_moves()
        return True

    cdef bint propose_merge(self, index rank) except -1 nogil:
        """Empty one component of the pair whose merge has this rank in cost, if there is one."""
        cdef index i, k, target
        self.compute_costs()
        self.clear_moves()
        self.rank_removals(self.merge_costs.costs)
        for i in range(self.n_components):
            k = self.removal_order[i]
            target = self.merge_costs.merge_targets[k]
            if self.is_empty(k) or self.is_empty(target) or self.roles[k] == MERGE_TARGET:
                continue
            if rank == 0:
                self.add_move(k, NO_SPLIT)
                self.write_unsplit_components()
                return True
            rank -= 1
            if self.merge_costs.merge_targets[target] == k:
                self.roles[target] = MERGE_TARGET
        return False

    cdef bint propose_best_splits(self) except -1 nogil:
        """Complete each move with the best remaining split, and cancel moves that get none."""
        cdef index i, n_completed = 0
        self.find_splits()
        for i in range(self.n_moves):
            self.split_components[i] = self.find_best_split(NO_SPLIT)
            if self.split_components[i] != NO_SPLIT:
                self.roles[self.split_components[i]], n_completed = SPLIT, n_completed + 1
        for i in range(n_completed, self.n_moves):
            self.roles[self.removed_components[i]] = UNCHANGED
        self.n_moves = n_completed
        self.write_moves()
        return n_completed > 0

    cdef bint select_improving_moves(self) noexcept nogil:
        cdef index i, k, split, target
        cdef double cost, required_gain, empty_gain = self.options.empty_component_gain
        self.clear_moves()
        for i in range(self.n_components):
            k = self.removal_order[i]
            target = k if self.is_empty(k) else self.merge_costs.merge_targets[k]
            if self.roles[k] != UNCHANGED or self.roles[target] != UNCHANGED:
                continue
            split, cost = self.find_best_split(k), self.removal_costs[k]
            required_gain = max(cost + self.options.min_gain, empty_gain)
            if split != NO_SPLIT and not self.splits.gains[split] > required_gain:
                split = NO_SPLIT
            if split != NO_SPLIT or cost < empty_gain:
                self.roles[target] = MERGE_TARGET
                self.add_move(k, split)
        return self.n_moves > 0

    cdef index find_best_split(self, index excluded) noexcept nogil:
        cdef index i
        for i in range(self.n_splittable):
            if self.roles[self.split_order[i]] == UNCHANGED and self.split_order[i] != excluded:
                return self.split_order[i]
        return NO_SPLIT

    cdef inline bint is_empty(self, index k) noexcept nogil:
        return self.moments.get_count(k) < self.options.min_weight

    cdef int compute_costs(self) except -1 nogil:
        """Estimate the components, label the rows, and find the cost of each removal."""
        cdef index k
        cdef index* targets = self.merge_costs.merge_targets
        if self.has_costs:
            return 0
        self.has_costs, self.m_step.rule.has_axes = True, False
        self.m_step.write_components(self.moments, self.components)
        if self.options.adds_component:
            return self.merge_costs.compute_costs()
        find_merge_targets(
            self.moments, self.m_step.min_variances, self.options.min_weight, self.sort_keys,
            targets,
        )
        clear_moments(self.merged_moments, self.moments)
        for k in range(self.n_components):
            pool_component(self.merged_moments, k, self.moments, k, self.vector)
            pool_component(self.merged_moments, k, self.moments, targets[k], self.vector)
        self.m_step.write_components(self.merged_moments, self.merged_components)
        self.merge_costs.log_scale = log(
            (self.merged_moments.sum_counts() + self.moments.background_)
            / (self.moments.sum_counts() + self.moments.background_)
        )
        self.merge_costs.compute_costs()
        self.rank_removals(self.merge_costs.costs)
        return 0

    cdef void rank_removals(self, const double* costs) noexcept nogil:
        """`costs` has those of merging and then those of dropping. The cheaper one applies."""
        cdef index k
        for k in range(self.n_components):
            self.removal_costs[k] = max(min(costs[k], costs[self.n_components + k]), 0.0)
            if self.is_empty(k):
                self.removal_costs[k] = self.options.empty_component_gain
        argsort_doubles(
            self.removal_costs, self.n_components, self.removal_order, self.sort_scratch
        )

    cdef int rank_removals_on_full_data(self) except -1:
        costs = self.compute_full_costs(
            self.components, self.merged_components, self.get_merge_targets(),
            self.merge_costs.log_scale,
        )
        cdef BufferView cost_view = get_buffer(costs, 2 * self.n_components)
        self.rank_removals(cost_view.doubles)
        return 0

    cdef int relabel_removed_rows(self) except -1 nogil:
        """Duplicates divide their rows by chance, so a split must see the removed one's too."""
        cdef index row
        cdef int64_t* labels = self.merge_costs.labels
        self.compute_costs()
        for row in range(self.standardized.n_rows):
            if self.roles[labels[row]] == REMOVED:
                labels[row] = self.merge_costs.merge_targets[labels[row]]
        return 0

    cdef int find_splits(self) except -1 nogil:
        cdef index k
        if self.has_splits:
            return 0
        self.compute_costs()
        self.splits.split_components(self.merge_costs.labels)
        self.n_splittable, self.has_splits = 0, True
        for k in range(self.n_components):
            self.sort_keys[k] = -self.splits.gains[k]
            self.n_splittable += self.splits.gains[k] > -INFINITY
        argsort_doubles(self.sort_keys, self.n_components, self.split_order, self.sort_scratch)
        return 0

    cdef int compute_halves(self) except -1 nogil:
        cdef index k, row, n_columns = self.standardized.n_columns
        if self.has_halves:
            return 0
        self.halves.exclude_all_rows()
        for row in range(self.standardized.n_rows):
            if self.merge_costs.labels[row] < self.n_components:
                self.halves.labels[row] = self.splits.halves[row]
                self.halves.weights[row] = self.standardized.weights[row]
        for k in range(2 * self.n_components):
            copy_doubles(self.halves.anchors.get_mean(k), self.moments.get_mean(k // 2), n_columns)
        self.has_halves = True
        return self.halves.compute_moments()

    cdef void clear_moves(self) noexcept nogil:
        cdef index k
        self.n_moves = 0
        for k in range(self.n_components + 1):
            self.roles[k] = UNCHANGED

    cdef void add_move(self, index removed, index split) noexcept nogil:
        """With `split` equal to NO_SPLIT, component `removed` stays empty."""
        self.removed_components[self.n_moves], self.split_components[self.n_moves] = removed, split
        self.roles[removed], self.n_moves = REMOVED, self.n_moves + 1
        if split != NO_SPLIT:
            self.roles[split] = SPLIT

    cdef int write_moves(self) except -1 nogil:
        cdef index i, split, removed
        self.write_unsplit_components()
        for i in range(self.n_moves):
            split, removed = self.split_components[i], self.removed_components[i]
            if split != NO_SPLIT:
                self.compute_halves()
                pool_component(self.proposal, split, self.halves.moments, 2 * split, self.vector)
                pool_component(
                    self.proposal, removed, self.halves.moments, 2 * split + 1, self.vector
                )
        return 0

    cdef void write_unsplit_components(self) noexcept nogil:
        """Copy the retained components, and merge each removed one unless dropping is cheaper."""
        cdef index k, target
        cdef const double* costs = self.merge_costs.costs
        clear_moments(self.proposal, self.moments)
        for k in range(self.n_components):
            if self.roles[k] <= MERGE_TARGET:
                pool_component(self.proposal, k, self.moments, k, self.vector)
            elif self.roles[k] == REMOVED:
                target = self.merge_costs.merge_targets[k]
                if self.roles[target] <= MERGE_TARGET and costs[k] <= costs[self.n_components + k]:
                    pool_component(self.proposal, target, self.moments, k, self.vector)

    cdef void write_random_split(self, index k, RngState* rng) noexcept nogil:
        cdef index j
        for j in range(self.standardized.n_columns):
            self.vector[j] = next_normal(rng)
        write_split(self.components, k, self.moments.get_count(k), self.vector, self.pair)

    cdef void write_narrow_copy(self, index k, index row, double width) noexcept nogil:
        """Write component `k` to `pair`, and a copy of relative `width` centered on `row`."""
        cdef index j
        cdef double weight = self.moments.get_count(k)
        write_copy(self.components, k, weight, 1, self.pair, 0)
        write_copy(self.components, k, weight * COPY_WEIGHT_PER_WIDTH * width, width, self.pair, 1)
        self.standardized.rows.copy_row(self.vector, row)
        for j in range(self.standardized.n_columns):
            if self.vector[j] == self.vector[j]:
                self.pair.get_mean(1)[j] = self.vector[j]

    cdef int write_background_cluster(self, index k, index center, double quantile) except -1 nogil:
        """Make component `k` from the background rows that are nearest to row `center`.

        Their number is at `quantile` of a log-uniform range that ends at half of the background.
        """
        cdef index row, i, n_background_rows = 0
        cdef index n_rows = self.standardized.n_rows, n_columns = self.standardized.n_columns
        cdef int64_t* nearest = self.sort_scratch + n_rows
        for row in range(n_rows):
            self.sort_keys[row] = INFINITY
            if self.merge_costs.labels[row] == self.n_components:
                n_background_rows += 1
                self.sort_keys[row] = get_squared_distance(
                    self.standardized.get_point(row), self.standardized.get_point(center), n_columns
                )
        argsort_doubles(self.sort_keys, n_rows, nearest, self.sort_scratch)
        cdef double min_rows = 2 * n_columns + 2
        cdef double max_ratio = max(n_background_rows / (2 * min_rows), 1.0)
        self.has_halves = False
        self.halves.exclude_all_rows()
        for i in range(min(<index> (min_rows * pow(max_ratio, quantile)), n_background_rows)):
            self.halves.weights[nearest[i]] = self.standardized.weights[nearest[i]]
        copy_doubles(self.halves.anchors.get_mean(0), self.standardized.origin, n_columns)
        self.halves.compute_moments()
        pool_component(self.proposal, k, self.halves.moments, 0, self.vector)
        return 0

    cdef void match_labels(self) noexcept nogil:
        cdef index k
        # The moves have been written, so their memory is free.
        cdef index* order = self.removed_components
        if self.label_matcher is None:
            return
        self.unordered.copy_from(self.proposal)
        self.label_matcher.write_order(self.unordered.means_, order)
        clear_moments(self.proposal, self.unordered)
        for k in range(self.proposal.n_components):
            pool_component(self.proposal, k, self.unordered, order[k], self.vector)
