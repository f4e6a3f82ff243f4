/* Size arithmetic. */
#ifndef XMEM_BASE_SIZE_H
#define XMEM_BASE_SIZE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

static inline size_t min_size(size_t a, size_t b) {
    return a < b ? a : b;
}

static inline size_t max_size(size_t a, size_t b) {
    return a > b ? a : b;
}

static inline size_t clamp_size(size_t value, size_t least, size_t most) {
    return min_size(max_size(value, least), most);
}

/* For qsort. */
static inline int compare_sizes(size_t a, size_t b) {
    return (a > b) - (a < b);
}

static inline bool is_power_of_two(size_t value) {
    return value != 0 && (value & (value - 1)) == 0;
}

/* `value` is not 0. */
static inline unsigned floor_log2(size_t value) {
    return 63U - (unsigned)__builtin_clzll(value);
}

/* `unit` is a power of two, and the result fits. */
static inline size_t round_up(size_t value, size_t unit) {
    return (value + unit - 1) & ~(unit - 1);
}

static inline size_t round_down(size_t value, size_t unit) {
    return value & ~(unit - 1);
}

static inline size_t divide_up(size_t value, size_t divisor) {
    return value / divisor + (value % divisor != 0);
}

static inline int64_t greatest_common_divisor(int64_t a, int64_t b) {
    while (b != 0) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* False if the product passes INT64_MAX. */
static inline bool checked_multiply(int64_t a, int64_t b, int64_t *product) {
    return !__builtin_mul_overflow(a, b, product);
}

#endif
