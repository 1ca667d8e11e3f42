# A truncated E-step whose cost is nearly independent of `n_components`: each row is evaluated only
# under its active set of at most `N_SLOTS` components.
#
# This gives a lower bound on the likelihood. Each pass drops a row's negligible components and
# tries components from rows with the same best component, so the bound stays tight as the
# parameters change (compare Salwig and others, arXiv 2501.12299).

cdef enum:
    N_SLOTS = 12
    # Slots per row that are reserved for trial components.
    N_TRIAL_SLOTS = 2
    # Components after the best that stay active even if negligible, as they may become the best.
    MIN_ALTERNATIVES = 3
    EMPTY_SLOT = 0xFFFF
    # Large enough to give each component a batch, and small enough to stay in cache.
    ACTIVE_SET_CHUNK_ROWS = 4096

cdef extern from *:
    # Lower clamp on a slot's log joint minus the row maximum, before exponentiation.
    const double MIN_LOG_RATIO "(-100.0)"

MAX_ACTIVE_COMPONENTS = N_SLOTS


@cython.final
@cython.no_gc
cdef class ActiveSet(Arena):
    cdef Rows rows
    # `N_SLOTS` component indices per row: the best, then the others, then `EMPTY_SLOT`.
    cdef uint16_t* slots

    def __init__(self, Rows rows not None):
        self.rows = rows
        self.slots = <uint16_t*> self.alloc_array(rows.n_rows * N_SLOTS, sizeof(uint16_t))
        memset(self.slots, 0xFF, rows.n_rows * N_SLOTS * sizeof(uint16_t))

    cdef int validate_components(self, Components components) except -1:
        components.require_shape(components.n_components, self.rows.n_columns)
        if components.dfs_:
            raise ValueError("components must be Gaussian, got Student-t components")
        if self.rows.missing:
            raise ValueError("an active set requires complete rows, got rows with missing=True")
        if components.n_components >= EMPTY_SLOT:
            raise ValueError(
                f"n_components must be less than {<int> EMPTY_SLOT}, got {components.n_components}"
            )
        return 0

    def select_components(self, Components components not None, index start, index stop):
        self.validate_components(components)
        cdef Tile tile = Tile.create(self.rows, start, stop)
        cdef Expectation expectation = Expectation.create(components, tile)
        cdef double* weights = tile.alloc_doubles(tile.capacity)
        cdef double* sorted_log_joints = tile.alloc_doubles(tile.capacity * N_SLOTS)
        cdef double* thresholds = tile.alloc_doubles(tile.capacity)
        cdef double* maxima = expectation.log_densities
        cdef const double* table
        cdef uint16_t* slots
        cdef double total = 0
        cdef index k, first, row
        cdef uint64_t bits
        with nogil:
            while tile.load_next_tile():
                tile.load_weights(weights, components.means_)
                expectation.compute_log_joint(DEFAULT_LOG_CUTOFF)
                for row from 0 <= row < tile.n_padded by STRIP_ROWS:
                    compute_row_maxima(
                        expectation.table + row, components.n_components, maxima + row
                    )
                slots = self.slots + tile.first * N_SLOTS
                memset(slots, 0xFF, tile.n_rows * N_SLOTS * sizeof(uint16_t))
                fill(sorted_log_joints, -INFINITY, tile.n_rows * N_SLOTS)
                fill(thresholds, -INFINITY, tile.n_rows)
                fill(thresholds + tile.n_rows, INFINITY, tile.n_padded - tile.n_rows)
                for k in range(components.n_components):
                    table = expectation.table + k * TABLE_STRIDE
                    for first from 0 <= first < tile.n_rows by LANES:
                        bits = lanes_less(load(thresholds + first), load(table + first))
                        while bits:
                            row, bits = first + count_trailing_zeros(bits), bits & (bits - 1)
                            insert_sorted(
                                slots + row * N_SLOTS, sorted_log_joints + row * N_SLOTS, k,
                                table[row],
                            )
                            thresholds[row] = min(
                                sorted_log_joints[row * N_SLOTS + MIN_ALTERNATIVES],
                                maxima[row] + components.log_responsibility_cutoff,
                            )
                for row in range(tile.n_rows):
                    drop_negligible_slots(
                        slots + row * N_SLOTS, sorted_log_joints + row * N_SLOTS,
                        components.log_responsibility_cutoff,
                    )
                total += expectation.compute_log_likelihood(weights)
        return total

    def compute_moments(
        self, Components components not None, index start, index stop, uint64_t seed
    ):
        self.validate_components(components)
        cdef ActiveSetPass e_step = ActiveSetPass(
            components, Tile.create(self.rows, start, stop), seed
        )
        cdef index first
        with nogil:
            e_step.accumulator.reset_sums()
            for first from start <= first < stop by ACTIVE_SET_CHUNK_ROWS:
                e_step.accumulate_rows(
                    first, min(stop - first, <index> ACTIVE_SET_CHUNK_ROWS),
                    self.slots + first * N_SLOTS,
                )
            e_step.accumulator.write_moments(None)
        return e_step.moments


cdef inline void insert_sorted(
    uint16_t* slots, double* sorted_log_joints, index k, double log_joint
) noexcept nogil:
    """Insert component `k` in descending order of `log_joint`, if it is among the largest."""
    cdef index slot = N_SLOTS - N_TRIAL_SLOTS - 1
    if not log_joint > sorted_log_joints[slot]:
        return
    while slot and log_joint > sorted_log_joints[slot - 1]:
        slots[slot], sorted_log_joints[slot] = slots[slot - 1], sorted_log_joints[slot - 1]
        slot -= 1
    slots[slot], sorted_log_joints[slot] = <uint16_t> k, log_joint


cdef inline void drop_negligible_slots(
    uint16_t* slots, const double* sorted_log_joints, double cutoff
) noexcept nogil:
    cdef index slot
    for slot in range(1 + MIN_ALTERNATIVES, N_SLOTS):
        slots[slot] = (
            slots[slot] if sorted_log_joints[slot] > sorted_log_joints[0] + cutoff else EMPTY_SLOT
        )


@cython.final
@cython.no_gc
cdef class ActiveSetPass(Arena):
    cdef Components components
    cdef Rows rows
    cdef Moments moments
    cdef Accumulator accumulator
    cdef index n_columns, width, n_rows
    cdef RngState rng_state
    cdef uint16_t* slots
    cdef double* values
    cdef double* weights
    # Per row and slot: log joints, later overwritten by unnormalized responsibilities.
    cdef double* slot_values
    # `slot_indices[starts[k]:starts[k + 1]]` are the slots that hold component k.
    cdef index* starts
    cdef int32_t* slot_indices
    cdef double* panels
    cdef double* scratch
    cdef Batch batch

    def __cinit__(self, Components components not None, Tile tile not None, uint64_t seed):
        cdef index n_components = components.n_components, n_columns = tile.n_columns
        self.components = components
        self.rows = tile.rows
        self.rng_state = create_rng_state(seed, tile.first)
        self.n_columns, self.width = n_columns, get_padded_width(n_columns)
        self.moments = create_zero_moments(n_components, n_columns, components.diagonal, False)
        copy_doubles(self.moments.means_, components.means_, n_components * n_columns)
        self.accumulator = Accumulator.create(self.moments, tile, True)
        self.values = self.alloc_zeros(ACTIVE_SET_CHUNK_ROWS * self.width)
        self.weights = self.alloc_doubles(round_up(ACTIVE_SET_CHUNK_ROWS, STRIP_ROWS))
        self.slot_values = self.alloc_doubles(ACTIVE_SET_CHUNK_ROWS * N_SLOTS)
        self.starts = self.alloc_indices(n_components + 2)
        self.slot_indices = <int32_t*> self.alloc_array(
            ACTIVE_SET_CHUNK_ROWS * N_SLOTS, sizeof(int32_t)
        )
        self.panels = self.alloc_zeros(round_up(self.width, STRIP_ROWS) * BATCH_ROWS)
        self.scratch = self.alloc_doubles((n_columns + 1) * STRIP_ROWS)
        self.batch.rows = <const double**> self.alloc_array(BATCH_ROWS, sizeof(double*))
        self.batch.sqrt_weights = self.alloc_doubles(BATCH_ROWS)

    cdef void accumulate_rows(self, index first, index n_rows, uint16_t* slots) noexcept nogil:
        cdef index k
        self.n_rows, self.slots = n_rows, slots
        self.rows.copy_rows(self.values, self.width, first, n_rows)
        self.rows.copy_weights(self.weights, first, n_rows)
        self.group_slots_by_component()
        self.add_trial_components()
        self.group_slots_by_component()
        fill(self.slot_values, -INFINITY, n_rows * N_SLOTS)
        for k in range(self.components.n_components):
            if self.components.diagonal:
                self.evaluate_diagonal(k)
            else:
                self.evaluate_triangular(k)
        self.update_slots()
        self.normalize_slots()
        for k in range(self.components.n_components):
            self.accumulate_component(k)

    cdef void group_slots_by_component(self) noexcept nogil:
        cdef index k, slot, n_components = self.components.n_components
        cdef index* starts = <index*> memset(self.starts, 0, (n_components + 2) * sizeof(index))
        cdef uint16_t* slots = self.slots
        for slot in range(self.n_rows * N_SLOTS):
            if slots[slot] < n_components:
                starts[slots[slot] + 2] += 1
        for k in range(n_components):
            starts[k + 2] += starts[k + 1]
        for slot in range(self.n_rows * N_SLOTS):
            if slots[slot] < n_components:
                self.slot_indices[starts[slots[slot] + 1]] = <int32_t> slot
                starts[slots[slot] + 1] += 1

    cdef void add_trial_components(self) noexcept nogil:
        cdef index row, trial, slot, neighbor, best
        cdef uint16_t* slots
        cdef uint16_t trial_component
        cdef bint is_active
        for row in range(self.n_rows):
            slots = self.slots + row * N_SLOTS
            best = slots[0]
            for trial in range(N_TRIAL_SLOTS if best < self.components.n_components else 0):
                neighbor = next_below(&self.rng_state, self.starts[best + 1] - self.starts[best])
                neighbor = self.slot_indices[self.starts[best] + neighbor]
                slot = 1 + next_below(&self.rng_state, MIN_ALTERNATIVES)
                trial_component = self.slots[neighbor - neighbor % N_SLOTS + slot]
                is_active = False
                for slot in range(N_SLOTS):
                    is_active |= slots[slot] == trial_component
                if not is_active:
                    slots[N_SLOTS - 1 - trial] = trial_component

    cdef inline const double* get_row(self, index entry) noexcept nogil:
        return self.values + self.slot_indices[entry] // N_SLOTS * self.width

    cdef void evaluate_diagonal(self, index k) noexcept nogil:
        cdef double* mean = copy_doubles(self.scratch, self.components.get_mean(k), self.n_columns)
        cdef double* whitener = mean + self.width
        cdef index j, entry
        cdef const double* row
        cdef vec total, deviation
        fill(mean + self.n_columns, 0, 2 * self.width - self.n_columns)
        copy_doubles(whitener, self.components.get_whitener(k), self.n_columns)
        for entry in range(self.starts[k], self.starts[k + 1]):
            row, total = self.get_row(entry), splat(0)
            for j from 0 <= j < self.width by LANES:
                deviation = (load(row + j) - load(mean + j)) * load(whitener + j)
                total = total + deviation * deviation
            self.slot_values[self.slot_indices[entry]] = (
                self.components.offsets_[k] - 0.5 * lane_sum(total)
            )

    cdef void evaluate_triangular(self, index k) noexcept nogil:
        cdef double block[BLOCK * BLOCK]
        cdef double* log_joints = self.scratch + self.n_columns * STRIP_ROWS
        cdef index i, j, lane, first, last = self.starts[k + 1] - 1
        for first from self.starts[k] <= first <= last by STRIP_ROWS:
            for lane from 0 <= lane < STRIP_ROWS by BLOCK:
                for j from 0 <= j < self.n_columns by BLOCK:
                    for i in range(BLOCK):
                        copy_doubles(
                            block + i * BLOCK, self.get_row(min(first + lane + i, last)) + j, BLOCK
                        )
                    store_transposed(self.panels + j * STRIP_ROWS + lane, STRIP_ROWS, block)
            compute_triangular_distances(
                self.panels, STRIP_ROWS, self.n_columns, self.components.get_mean(k),
                self.components.get_whitener(k), self.scratch, self.components.offsets_[k], -0.5,
                log_joints, NULL,
            )
            for lane in range(min(last + 1 - first, <index> STRIP_ROWS)):
                self.slot_values[self.slot_indices[first + lane]] = log_joints[lane]

    cdef void normalize_slots(self) noexcept nogil:
        cdef index row, slot
        cdef double* slot_values
        cdef double maximum, total
        for row in range(self.n_rows):
            slot_values = self.slot_values + row * N_SLOTS
            maximum = find_maximum(slot_values, N_SLOTS)
            self.moments.log_likelihood += self.weights[row] * maximum if self.weights[row] else 0
            for slot in range(N_SLOTS):
                slot_values[slot] = (
                    slot_values[slot] - maximum if slot_values[slot] - maximum > MIN_LOG_RATIO
                    else MIN_LOG_RATIO
                )
        exp_doubles(self.slot_values, self.n_rows * N_SLOTS)
        for row in range(self.n_rows):
            total = sum_doubles(self.slot_values + row * N_SLOTS, N_SLOTS)
            self.moments.log_likelihood += self.weights[row] * log(total)
            self.weights[row] /= total

    cdef void accumulate_component(self, index k) noexcept nogil:
        cdef double weight, min_responsibility = exp(self.components.log_responsibility_cutoff)
        cdef index entry, slot
        self.batch.n_rows = 0
        for entry in range(self.starts[k], self.starts[k + 1]):
            slot = self.slot_indices[entry]
            weight = self.slot_values[slot] * self.weights[slot // N_SLOTS]
            if self.slot_values[slot] > min_responsibility and weight > 0:
                self.moments.weights_[k] = self.moments.weights_[k] + weight
                self.batch.rows[self.batch.n_rows] = self.get_row(entry)
                self.batch.sqrt_weights[self.batch.n_rows] = sqrt(weight)
                self.batch.n_rows += 1
            if self.batch.n_rows == BATCH_ROWS or entry == self.starts[k + 1] - 1:
                add_batch(
                    self.batch, self.n_columns, self.accumulator.get_sums(k),
                    NULL if self.components.diagonal else self.panels, NULL,
                )
                self.batch.n_rows = 0

    cdef void update_slots(self) noexcept nogil:
        cdef uint16_t previous_slots[N_SLOTS]
        cdef double sorted_log_joints[N_SLOTS]
        cdef index row, slot
        cdef uint16_t* slots
        for row in range(self.n_rows):
            slots = self.slots + row * N_SLOTS
            for slot in range(N_SLOTS):
                previous_slots[slot] = slots[slot]
                slots[slot] = EMPTY_SLOT
                sorted_log_joints[slot] = -INFINITY
            for slot in range(N_SLOTS):
                insert_sorted(
                    slots, sorted_log_joints, previous_slots[slot],
                    self.slot_values[row * N_SLOTS + slot],
                )
            drop_negligible_slots(
                slots, sorted_log_joints, self.components.log_responsibility_cutoff
            )
