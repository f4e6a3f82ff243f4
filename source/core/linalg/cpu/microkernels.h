/* The inner loops of the host's products: a table of them for each instruction set.
 *
 * They compute on words of 32 bits. A word is a term widened to f32, or, for instructions that multiply bf16,
 * a pair of successive terms. Both kinds are stored as floats, and a vector is `lanes` of them. */
#ifndef XMEM_CORE_LINALG_CPU_MICROKERNELS_H
#define XMEM_CORE_LINALG_CPU_MICROKERNELS_H

#include <stdbool.h>
#include <stdint.h>

#include "base/cache.h"
#include "base/isa.h"
#include "xmem/dtype.h"

enum { MOST_LANES = 16, MOST_STRIP_ROWS = 32, MOST_DEPTH = 384 };

/* In words. The rows of a strip begin in different sets of the cache. */
enum { STRIP_LEAD = MOST_DEPTH + MOST_LANES };

/* A part of a factor as it lies in memory: `count` lines of `length` adjacent numbers, `lead` bytes apart. */
typedef struct {
    const char *data;
    int64_t count, length, lead;
    XDType dtype;
    bool along_terms; /* whether a line has the terms of one sum, or else one term of many sums */
} Lines;

/* A place for lines of words: vector v of line l is at l * line_step + v * vector_step. */
typedef struct {
    float *words;
    int64_t line_step, vector_step;
} Grid;

/* Lines that will be needed next. A kernel asks the cache for them bit by bit, between its multiplications.
 */
typedef struct {
    const char *line;
    int64_t at, bytes, lead, lines_left;
} Prefetch;

static inline void prefetch_step(Prefetch *prefetch) {
    if (prefetch->lines_left == 0)
        return;
    __builtin_prefetch(prefetch->line + prefetch->at, 0, 2);
    prefetch->at += CACHE_LINE;
    if (prefetch->at >= prefetch->bytes) {
        prefetch->at = 0;
        prefetch->line += --prefetch->lines_left > 0 ? prefetch->lead : 0;
    }
}

/* Rows of f32, with room for whole strips and whole vectors. */
typedef struct {
    float *at;
    int64_t lead;
} Sums;

/* A strip has rows of `depth` words. A panel has `depth` vectors, and gives a vector of each row's sums. */
typedef struct {
    const float *strip, *panels;
    int64_t rows, panel_count, panel_step, depth;
    Sums sums;
    bool adds; /* to the sums, or else sets them */
    Prefetch next_strips, next_panels;
} StripProduct;

static inline Prefetch *most_urgent(StripProduct *product) {
    return product->next_strips.lines_left > 0 ? &product->next_strips : &product->next_panels;
}

/* A few rows of terms, as f32 that zeros fill up to whole vectors. */
typedef struct {
    const float *at;
    int64_t count, lead;
} FewRows;

typedef struct {
    int lanes, strip_rows, terms_in_word;

    /* Makes words of the lines, and adds zeros up to whole squares of lanes by lanes words. */
    void (*pack)(Grid to, const Lines *from);

    /* Of one such square. */
    void (*transpose)(float *to, int64_t to_lead, const float *from, int64_t from_lead);

    void (*multiply)(StripProduct *product);

    /* Adds the product with a factor that is read where it lies. It always computes in f32. */
    void (*multiply_few)(Sums sums, FewRows rows, const Lines *factor);
} Microkernels;

extern const Microkernels portable_kernels, avx2_kernels, avx512_kernels;
extern const Microkernels avx512_bf16_kernels, amx_kernels; /* for bf16 alone */

/* Multiplies on AMX's tiles, with the words that AVX-512 has packed. */
void multiply_on_tiles(StripProduct *product);

#endif
