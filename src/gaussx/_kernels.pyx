"""Compiled arithmetic, built once per instruction set. `_kernels.pyi` documents the interface."""

cimport cython
from cpython.buffer cimport PyBUF_RECORDS_RO, PyBuffer_Release, PyObject_GetBuffer
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.float cimport DBL_EPSILON, DBL_MAX, DBL_MIN
from libc.math cimport (
    INFINITY,
    NAN,
    atan,
    atan2,
    ceil,
    copysign,
    cos,
    exp,
    expm1,
    fabs,
    fmod,
    hypot,
    isfinite,
    log,
    log1p,
    pow,
    sqrt,
)
from libc.stdint cimport (
    int8_t,
    int16_t,
    int32_t,
    int64_t,
    uint8_t,
    uint16_t,
    uint32_t,
    uint64_t,
    uintptr_t,
)
from libc.string cimport memcmp, memcpy, memmove, memset

from gaussx._native._memory cimport (
    ANY_SIZE,
    Arena,
    BufferView,
    ObjectArray,
    add_scaled,
    copy_doubles,
    create_scratch_arena,
    fill,
    find_maximum,
    get_buffer,
    get_format_code,
    index,
    mirror_lower_triangle,
    round_up,
    scale_doubles,
    sum_doubles,
)
from gaussx._native._moments cimport (
    GAUSSIAN_DF,
    MIN_DIVISOR,
    N_TAIL_SUMS,
    Moments,
    apply_df_step,
    clear_moments,
    create_zero_moments,
    get_resolvable_variance,
    get_stack_shape,
    pool_component,
    require_moments_shape,
)
from gaussx._native._random cimport (
    RngState,
    create_rng_state,
    next_below,
    next_normal,
    next_uniform,
)
from gaussx._native._solver cimport EMSolver, EStep, MStep, RangeEStep, Run
from gaussx._native._strategies cimport Initializer, Proposer, Scorer
from gaussx._native._thread_pool cimport ItemFunction, check_interrupt, parallel_for

import numpy

# C variables, so that no call looks them up by name.
cdef object ascontiguousarray = numpy.ascontiguousarray, ndarray = numpy.ndarray
cdef object float64 = numpy.float64, FLOAT64 = numpy.dtype(float64)
cdef object INT64 = numpy.dtype(numpy.int64), broadcast_to = numpy.broadcast_to

include "_kernel_parts/basics/simd.pxi"
include "_kernel_parts/basics/vector_math.pxi"
include "_kernel_parts/basics/gamma_functions.pxi"
include "_kernel_parts/basics/bessel.pxi"
include "_kernel_parts/basics/truncation.pxi"
include "_kernel_parts/basics/gaussian_tails.pxi"
include "_kernel_parts/basics/dtype_conversion.pxi"
include "_kernel_parts/basics/rows.pxi"
include "_kernel_parts/basics/tiles.pxi"
include "_kernel_parts/basics/sorting.pxi"
include "_kernel_parts/basics/circular.pxi"
include "_kernel_parts/basics/sphere.pxi"
include "_kernel_parts/algebra/products.pxi"
include "_kernel_parts/algebra/cholesky.pxi"
include "_kernel_parts/algebra/rotations.pxi"
include "_kernel_parts/algebra/components.pxi"
include "_kernel_parts/algebra/conjugate.pxi"
include "_kernel_parts/algebra/linear_maps.pxi"
include "_kernel_parts/algebra/factor_batch.pxi"
include "_kernel_parts/algebra/boxes.pxi"
include "_kernel_parts/algebra/rectangles.pxi"
include "_kernel_parts/e_step/mahalanobis.pxi"
include "_kernel_parts/e_step/pruning.pxi"
include "_kernel_parts/e_step/conditioning.pxi"
include "_kernel_parts/e_step/completion.pxi"
include "_kernel_parts/e_step/missing.pxi"
include "_kernel_parts/e_step/error_bars.pxi"
include "_kernel_parts/e_step/intervals.pxi"
include "_kernel_parts/e_step/student.pxi"
include "_kernel_parts/e_step/responsibilities.pxi"
include "_kernel_parts/e_step/sums_across_rows.pxi"
include "_kernel_parts/e_step/sums_across_columns.pxi"
include "_kernel_parts/e_step/accumulation.pxi"
include "_kernel_parts/e_step/tied.pxi"
include "_kernel_parts/e_step/cancellation.pxi"
include "_kernel_parts/e_step/passes.pxi"
include "_kernel_parts/e_step/expansion.pxi"
include "_kernel_parts/e_step/active_set.pxi"
include "_kernel_parts/m_step/structures.pxi"
include "_kernel_parts/m_step/shrinkage.pxi"
include "_kernel_parts/m_step/column_priors.pxi"
include "_kernel_parts/m_step/quantization.pxi"
include "_kernel_parts/m_step/gaussian.pxi"
include "_kernel_parts/m_step/student_t.pxi"
include "_kernel_parts/m_step/von_mises.pxi"
include "_kernel_parts/m_step/von_mises_fisher.pxi"
include "_kernel_parts/m_step/truncated.pxi"
include "_kernel_parts/m_step/posterior_mode.pxi"
include "_kernel_parts/m_step/variational.pxi"
include "_kernel_parts/fitting/e_steps.pxi"
include "_kernel_parts/fitting/binning.pxi"
include "_kernel_parts/fitting/low_rank.pxi"
include "_kernel_parts/fitting/sequential.pxi"
include "_kernel_parts/search/standardized_rows.pxi"
include "_kernel_parts/search/k_means.pxi"
include "_kernel_parts/search/partition.pxi"
include "_kernel_parts/search/label_matcher.pxi"
include "_kernel_parts/search/initialization.pxi"
include "_kernel_parts/search/split_finder.pxi"
include "_kernel_parts/search/splits.pxi"
include "_kernel_parts/search/merge_costs.pxi"
include "_kernel_parts/search/split_merge.pxi"
include "_kernel_parts/search/training_scorer.pxi"
include "_kernel_parts/search/folds.pxi"
include "_kernel_parts/draws/variates.pxi"
include "_kernel_parts/draws/draws.pxi"
include "_kernel_parts/draws/directions.pxi"
