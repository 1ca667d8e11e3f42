# The conjugate update of a Gaussian prior on the mean, which `combine_moments` cannot express.


def compute_mean_posterior(
    Components prior not None, Components noise not None, Moments data not None
):
    cdef index j, n_columns = data.n_columns, n_entries = n_columns * n_columns
    prior.require_shape(1, n_columns)
    noise.require_shape(1, n_columns)
    cdef Arena scratch = create_scratch_arena()
    cdef CholeskyWorkspace cholesky = allocate_cholesky(scratch, n_columns)
    cdef double* precision = scratch.alloc_doubles(n_entries)
    cdef double* data_precision = scratch.alloc_doubles(n_entries)
    cdef double* delta = copy_doubles(scratch.alloc_doubles(n_columns), data.means_, n_columns)
    cdef double* weighted_delta = scratch.alloc_doubles(n_columns)
    cdef Components result = allocate_components(1, n_columns, n_columns == 1 and prior.diagonal)
    result.weights_[0] = prior.weights_[0]
    copy_doubles(result.means_, prior.means_, n_columns)

    prior.write_precision(0, &cholesky, precision)
    noise.write_precision(0, &cholesky, data_precision)
    scale_doubles(data_precision, data.weights_[0], n_entries)
    add_scaled(precision, 1, data_precision, n_entries)
    fill(cholesky.floors, DBL_MIN, n_columns)
    if compute_cholesky(&cholesky, precision) >= 0:
        return None
    invert_factor(&cholesky)
    write_precision(&cholesky, result.covariances_)
    # Avoid the rounding error of the square root, so that simple fractions stay exact.
    if n_columns == 1:
        result.covariances_[0] = 1 / precision[0]

    add_scaled(delta, -1, prior.means_, n_columns)
    for j in range(n_columns):
        weighted_delta[j] = dot(data_precision + j * n_columns, delta, n_columns)
    for j in range(n_columns):
        result.means_[j] += dot(result.covariances_ + j * n_columns, weighted_delta, n_columns)
        if not isfinite(result.means_[j]):
            return None
    result.compute_derived(&cholesky, NULL)
    return None if result.floored else result
