/* The vector type and its primitives. The arithmetic built on them is in Cython. */
#ifndef GAUSSX_SIMD_H
#define GAUSSX_SIMD_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* -DLANES=n forces a width, so that any machine can test every vector width. */
#ifndef LANES
#if !defined(__GNUC__) && !defined(__clang__)
#define LANES 1
#elif defined(__AVX512F__)
#define LANES 8
#elif defined(__AVX2__)
#define LANES 4
#else
#define LANES 2
#endif
#endif

/* A block of 4 x STRIP_VECTORS accumulators and its operands fills the registers. */
#if LANES == 4
#define STRIP_VECTORS 3
#elif LANES == 2 && defined(__x86_64__)
#define STRIP_VECTORS 2
#else
#define STRIP_VECTORS 4
#endif
#define STRIP_ROWS (STRIP_VECTORS * LANES)

/* Fixed-size accumulator arrays stay in registers only if their functions are inlined. */
#undef CYTHON_INLINE
#if defined(__GNUC__) || defined(__clang__)
#define CYTHON_INLINE inline __attribute__((always_inline))
#define count_trailing_zeros __builtin_ctzll
#define prefetch __builtin_prefetch
#else
#include <intrin.h>
#define CYTHON_INLINE __forceinline
#define prefetch(address) ((void)0)
static __forceinline int count_trailing_zeros(uint64_t bits) {
    unsigned long bit_index;
    _BitScanForward64(&bit_index, bits);
    return (int)bit_index;
}
#endif
#define PRIMITIVE static CYTHON_INLINE

#if LANES == 1
typedef double vec;
typedef uint64_t vec_bits;
#define LESS_MASK(a, b) (0 - (vec_bits)((a) < (b)))
#else
typedef double vec __attribute__((vector_size(8 * LANES), aligned(8)));
typedef uint64_t vec_bits __attribute__((vector_size(8 * LANES), aligned(8)));
#define LESS_MASK(a, b) ((vec_bits)((a) < (b)))
#endif
#define LANE(v, lane) (((double *)&(v))[lane])
#define EACH_LANE for (int lane = 0; lane < LANES; lane++)

PRIMITIVE vec splat(double x) { vec zero = {0}; return x - zero; }
PRIMITIVE vec load(const double *source) { return *(const vec *)source; }
PRIMITIVE void store(double *target, vec v) { *(vec *)target = v; }
PRIMITIVE vec_bits to_bits(vec v) { vec_bits b; memcpy(&b, &v, sizeof b); return b; }
PRIMITIVE vec from_bits(vec_bits b) { vec v; memcpy(&v, &b, sizeof v); return v; }

PRIMITIVE vec where_less(vec a, vec b, vec then, vec otherwise) {
    vec_bits mask = LESS_MASK(a, b);
    return from_bits((mask & to_bits(then)) | (~mask & to_bits(otherwise)));
}

/* vmax returns b if either is NaN; lanes_less has one bit per lane. */
#if LANES == 8 && defined(__AVX512F__)
#include <immintrin.h>
PRIMITIVE vec vmax(vec a, vec b) { return _mm512_max_pd(a, b); }
PRIMITIVE vec vsqrt(vec v) { return _mm512_sqrt_pd(v); }
PRIMITIVE unsigned lanes_less(vec a, vec b) { return _mm512_cmp_pd_mask(a, b, _CMP_LT_OQ); }
PRIMITIVE double lane_sum(vec v) { return _mm512_reduce_add_pd(v); }
#elif LANES == 4 && defined(__AVX2__)
#include <immintrin.h>
PRIMITIVE vec vmax(vec a, vec b) { return _mm256_max_pd(a, b); }
PRIMITIVE vec vsqrt(vec v) { return _mm256_sqrt_pd(v); }
PRIMITIVE unsigned lanes_less(vec a, vec b) {
    return _mm256_movemask_pd(_mm256_cmp_pd(a, b, _CMP_LT_OQ));
}
PRIMITIVE double lane_sum(vec v) {
    __m128d pair = _mm256_castpd256_pd128(v) + _mm256_extractf128_pd(v, 1);
    return pair[0] + pair[1];
}
#else
PRIMITIVE vec vmax(vec a, vec b) { return where_less(b, a, a, b); }
PRIMITIVE vec vsqrt(vec v) { EACH_LANE LANE(v, lane) = sqrt(LANE(v, lane)); return v; }
PRIMITIVE unsigned lanes_less(vec a, vec b) {
    unsigned bits = 0;
    EACH_LANE bits |= (unsigned)(LANE(a, lane) < LANE(b, lane)) << lane;
    return bits;
}
PRIMITIVE double lane_sum(vec v) { double sum = 0; EACH_LANE sum += LANE(v, lane); return sum; }
#endif

/* add_lane_sums adds the lane_sum of its i-th vector to target[i]. keep_in_register prevents the
   compiler from reloading a value for each use, which on AVX2 is slower than the arithmetic. */
#if (LANES == 4 && defined(__AVX2__)) || (LANES == 8 && defined(__AVX512F__))
#if LANES == 4
#define FOUR_LANES(v) (v)
PRIMITIVE vec keep_in_register(vec v) { __asm__("" : "+x"(v)); return v; }
#else
#define FOUR_LANES(v) (_mm512_castpd512_pd256(v) + _mm512_extractf64x4_pd(v, 1))
PRIMITIVE vec keep_in_register(vec v) { return v; }
#endif
PRIMITIVE void add_lane_sums(double *target, vec p, vec q, vec r, vec s) {
    __m256d a = FOUR_LANES(p), b = FOUR_LANES(q), c = FOUR_LANES(r), d = FOUR_LANES(s);
    __m256d ab = _mm256_unpacklo_pd(a, b) + _mm256_unpackhi_pd(a, b);
    __m256d cd = _mm256_unpacklo_pd(c, d) + _mm256_unpackhi_pd(c, d);
    __m256d sums = _mm256_blend_pd(ab, cd, 12) + _mm256_permute2f128_pd(ab, cd, 0x21);
    _mm256_storeu_pd(target, _mm256_loadu_pd(target) + sums);
}
#else
PRIMITIVE void add_lane_sums(double *target, vec a, vec b, vec c, vec d) {
    target[0] += lane_sum(a), target[1] += lane_sum(b);
    target[2] += lane_sum(c), target[3] += lane_sum(d);
}
PRIMITIVE vec keep_in_register(vec v) { return v; }
#endif

/* Load the first `count` lanes from `source`; the other lanes are zero. */
PRIMITIVE vec load_partial(const double *source, ptrdiff_t count) {
    vec v = splat(0);
    if (count >= LANES) return load(source);
    if (count <= 0) return v;
#if LANES == 8 && defined(__AVX512F__)
    return _mm512_maskz_loadu_pd((1 << count) - 1, source);
#elif LANES == 4 && defined(__AVX2__)
    return _mm256_maskload_pd(source, _mm256_set1_epi64x(count) > _mm256_setr_epi64x(0, 1, 2, 3));
#else
    EACH_LANE if (lane < count) LANE(v, lane) = source[lane];
    return v;
#endif
}

/* Write the transpose of a 4 x 4 block, with its rows `stride` apart. */
#if LANES >= 4 && defined(__AVX2__)
#include <immintrin.h>
PRIMITIVE void store_transposed(double *target, ptrdiff_t stride, const double *block) {
    __m256d a = _mm256_loadu_pd(block), b = _mm256_loadu_pd(block + 4);
    __m256d c = _mm256_loadu_pd(block + 8), d = _mm256_loadu_pd(block + 12);
    __m256d ab_even = _mm256_unpacklo_pd(a, b), ab_odd = _mm256_unpackhi_pd(a, b);
    __m256d cd_even = _mm256_unpacklo_pd(c, d), cd_odd = _mm256_unpackhi_pd(c, d);
    _mm256_storeu_pd(target, _mm256_permute2f128_pd(ab_even, cd_even, 0x20));
    _mm256_storeu_pd(target + stride, _mm256_permute2f128_pd(ab_odd, cd_odd, 0x20));
    _mm256_storeu_pd(target + 2 * stride, _mm256_permute2f128_pd(ab_even, cd_even, 0x31));
    _mm256_storeu_pd(target + 3 * stride, _mm256_permute2f128_pd(ab_odd, cd_odd, 0x31));
}
#else
PRIMITIVE void store_transposed(double *target, ptrdiff_t stride, const double *block) {
    for (int i = 0; i < 4; i++)
        for (int j = 0; j < 4; j++) target[i * stride + j] = block[4 * j + i];
}
#endif

/* Adding ROUNDING_BIAS (1.5 * 2**52) rounds to an integer, stored in the low mantissa bits. */
#define ROUNDING_BIAS 6755399441055744.0
#define ONE_BITS 0x3FF0000000000000ULL
#define SQRT_HALF_BITS 0x3FE6A09E667F3BCDULL

PRIMITIVE vec power_of_two(vec biased_exponent) {
    return from_bits((to_bits(biased_exponent) << 52) + ONE_BITS);
}

/* For a normal, positive x, return m in [sqrt(1/2), sqrt(2)) such that x = m * 2**exponent. */
PRIMITIVE vec split_exponent(vec x, vec *exponent) {
    vec_bits shifted = to_bits(x) + (ONE_BITS - SQRT_HALF_BITS);
    *exponent = from_bits((shifted >> 52) + to_bits(splat(ROUNDING_BIAS))) - (ROUNDING_BIAS + 1023);
    return from_bits((shifted & 0x000FFFFFFFFFFFFFULL) + SQRT_HALF_BITS);
}

#endif
