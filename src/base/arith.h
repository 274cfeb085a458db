/* Size arithmetic that saturates. A sum or product that overflows becomes SM_OVERFLOW and stays so through these
 * functions, so a formula needs one check, on its result. */
#ifndef SM_BASE_ARITH_H
#define SM_BASE_ARITH_H

#include <stdint.h>

#define SM_KIB ((uint64_t)1 << 10)
#define SM_MIB ((uint64_t)1 << 20)
#define SM_GIB ((uint64_t)1 << 30)
#define SM_OVERFLOW UINT64_MAX
#define SM_COUNT(array) (sizeof(array) / sizeof((array)[0]))

static inline uint64_t sm_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t sm_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t sm_add(uint64_t a, uint64_t b)
{
    uint64_t sum;
    return __builtin_add_overflow(a, b, &sum) ? SM_OVERFLOW : sum;
}

/* Stops at zero. */
static inline uint64_t sm_sub(uint64_t a, uint64_t b)
{
    if (a == SM_OVERFLOW)
        return a;
    return a > b ? a - b : 0;
}

static inline uint64_t sm_add_signed(uint64_t a, int64_t change)
{
    return change < 0 ? sm_sub(a, 0 - (uint64_t)change) : sm_add(a, (uint64_t)change);
}

static inline uint64_t sm_mul(uint64_t a, uint64_t b)
{
    uint64_t product;
    return __builtin_mul_overflow(a, b, &product) ? SM_OVERFLOW : product;
}

static inline uint64_t sm_mul3(uint64_t a, uint64_t b, uint64_t c)
{
    return sm_mul(sm_mul(a, b), c);
}

/* Dividing by zero gives zero: no pages, no blocks. */
static inline uint64_t sm_div(uint64_t a, uint64_t b)
{
    if (a == SM_OVERFLOW)
        return a;
    return b ? a / b : 0;
}

static inline uint64_t sm_ceil_div(uint64_t a, uint64_t b)
{
    return sm_add(sm_div(a, b), b && a % b);
}

static inline uint64_t sm_round_up(uint64_t a, uint64_t multiple)
{
    return multiple ? sm_mul(sm_ceil_div(a, multiple), multiple) : a;
}

/* Truncates; a negative value or NaN gives zero. */
static inline uint64_t sm_from_real(double value)
{
    if (!(value > 0))
        return 0;
    return value >= 0x1p64 ? SM_OVERFLOW : (uint64_t)value;
}

static inline uint64_t sm_scale(uint64_t a, double factor)
{
    return a == SM_OVERFLOW ? a : sm_from_real((double)a * factor);
}

#endif
