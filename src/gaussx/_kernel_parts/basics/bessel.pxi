# A(kappa) = I1(kappa) / I0(kappa), the mean resultant length of a von Mises, and its inverse.
#
# Both A and 1 - A have full relative accuracy. With SciPy's Bessel functions, 1 - A does not.

cdef extern from *:
    # For kappa at least this, the asymptotic series reach machine precision before they diverge.
    const double ASYMPTOTIC_KAPPA "25.0"


cdef struct Bessel:
    double resultant
    double complement
    # The logarithm of I0(kappa) * exp(-kappa).
    double log_scaled


cdef inline Bessel compute_bessel(double kappa) noexcept nogil:
    cdef double term_0 = 1, term_1 = 1, bessel_0 = 1, series, k = 1
    if kappa < ASYMPTOTIC_KAPPA:
        series = 1
        while term_0 > 0.25 * DBL_EPSILON * bessel_0:
            term_0 *= 0.25 * kappa * kappa / (k * k)
            k += 1
            bessel_0, series = bessel_0 + term_0, series + term_0 / k
        series *= 0.5 * kappa / bessel_0
        return Bessel(series, 1 - series, log(bessel_0) - kappa)
    series = 0
    while term_0 > 0.25 * DBL_EPSILON * series:
        term_0 *= (2 * k - 1) * (2 * k - 1) / (8 * k * kappa)
        term_1 *= ((2 * k - 1) * (2 * k - 1) - 4) / (8 * k * kappa)
        k += 1
        bessel_0, series = bessel_0 + term_0, series + (term_0 - term_1)
    return Bessel(1 - series / bessel_0, series / bessel_0, log(bessel_0 / sqrt(2 * PI * kappa)))


def compute_mean_resultant(double kappa):
    if not kappa >= 0:
        raise ValueError(f"kappa must not be negative, got {kappa}")
    cdef Bessel bessel = compute_bessel(kappa)
    return bessel.resultant, bessel.complement


cpdef double solve_concentration(double resultant, double variance) noexcept nogil:
    cdef double complement = variance / (1 + resultant), step
    cdef double trial_resultant, trial_complement
    cdef Bessel bessel
    cdef int _iteration
    if not complement > 1e-6:
        return 1 / (2 * complement) + 0.25 + 0.375 * complement if complement > 0 else INFINITY
    if resultant < 1e-6:
        return resultant * (2 + resultant * resultant)
    # Newton's method from the approximation of Banerjee, Dhillon, Ghosh and Sra (2005).
    cdef double kappa = resultant * (2 - resultant * resultant) / variance
    for _iteration in range(20):
        bessel = compute_bessel(kappa)
        trial_resultant, trial_complement = bessel.resultant, bessel.complement
        step = trial_resultant - resultant if resultant < 0.5 else complement - trial_complement
        step /= trial_complement * (1 + trial_resultant) - trial_resultant / kappa
        kappa -= step
        if not fabs(step) > 1e-9 * kappa:
            break
    return kappa
