/* Products with sparse factors. Each row of the result belongs to one thread. */
#include "core/sparse/product.h"

#include "base/isa.h"
#include "core/cpu/kernels.h"
#include "core/cpu/run.h"
#include "core/cpu/vector.h"

#if HAS_X86_KERNELS
#include <immintrin.h>
#endif

/* ---- sparse by dense ---- */

/* A row of the result is a sum of rows of the dense factor, one for each entry in that row of the sparse one.
 * Each of these makes it from the entries that follow `begin`, and returns their end. */
typedef struct {
    const Operand *result, *sparse, *dense;
    Tall tall;
} Factors;

typedef struct {
    int64_t begin, first_key;
    RowOffsets offsets;
} Row;

static inline int64_t row_end(const Factors *factors, Row row) {
    const Operand *sparse = factors->sparse;
    int64_t end = row.begin;
    while (end < sparse->entries && sparse->keys[end] - row.first_key < factors->tall.width.divisor)
        end++;
    return end;
}

/* The reads of the column keep a processor from running far enough ahead in the entries. */
enum { STREAM_AHEAD = 256 };

/* For a single column. Four sums overlap their additions. */
#define DEFINE_DOT_ROW(wide, Wide)                                                                     \
    static inline int64_t dot_row_##wide(const Factors *factors, Row row) {                            \
        const int64_t *keys = factors->sparse->keys;                                                   \
        const Wide *values = (const Wide *)factors->sparse->data;                                      \
        const Wide *column = (const Wide *)factors->dense->data + row.offsets.dense;                   \
        int64_t end_key = row.first_key + factors->tall.width.divisor;                                 \
        int64_t entries = factors->sparse->entries;                                                    \
        int64_t entry = row.begin;                                                                     \
        Wide sums[4] = {0};                                                                            \
        for (; entry + 4 <= entries && keys[entry + 3] < end_key; entry += 4) {                        \
            __builtin_prefetch(keys + entry + STREAM_AHEAD);                                           \
            __builtin_prefetch(values + entry + STREAM_AHEAD);                                         \
            UNROLLED (int i = 0; i < 4; i++)                                                           \
                sums[i] += values[entry + i] * column[keys[entry + i] - row.first_key];                \
        }                                                                                              \
        for (; entry < entries && keys[entry] < end_key; entry++)                                      \
            sums[0] += values[entry] * column[keys[entry] - row.first_key];                            \
        ((Wide *)factors->result->data)[row.offsets.result] = sums[0] + sums[1] + (sums[2] + sums[3]); \
        return entry;                                                                                  \
    }

DEFINE_DOT_ROW(f32, float)
DEFINE_DOT_ROW(f64, double)

#if HAS_X86_KERNELS
/* The same by eight entries, of which a mask keeps those in the row. */
FOR_AVX512 static inline int64_t gather_row(const Factors *factors, Row row) {
    enum { LANES = 8, ALL_LANES = (1 << LANES) - 1 };
    const int64_t *keys = factors->sparse->keys;
    const float *values = (const float *)factors->sparse->data;
    const float *column = (const float *)factors->dense->data + row.offsets.dense;
    __m256 sums = _mm256_setzero_ps();
    __mmask8 in_row = ALL_LANES;
    int64_t entry = row.begin;
    for (; in_row == ALL_LANES; entry += LANES) {
        __builtin_prefetch(keys + entry + STREAM_AHEAD);
        __builtin_prefetch(values + entry + STREAM_AHEAD);
        __mmask8 stored = ALL_LANES;
        if (__builtin_expect(entry + LANES > factors->sparse->entries, false))
            stored = (__mmask8)((1U << (factors->sparse->entries - entry)) - 1);
        __m512i places = _mm512_sub_epi64(_mm512_maskz_loadu_epi64(stored, keys + entry),
                                          _mm512_set1_epi64(row.first_key));
        in_row = _mm512_mask_cmplt_epi64_mask(stored, places, _mm512_set1_epi64(factors->tall.width.divisor));
        __m256 terms = _mm512_mask_i64gather_ps(_mm256_setzero_ps(), in_row, places, column, sizeof *column);
        sums = _mm256_mask3_fmadd_ps(_mm256_maskz_loadu_ps(stored, values + entry), terms, sums, in_row);
    }
    __m128 halves = _mm256_castps256_ps128(sums) + _mm256_extractf128_ps(sums, 1);
    halves += _mm_movehl_ps(halves, halves);
    ((float *)factors->result->data)[row.offsets.result] = halves[0] + halves[1];
    return entry - LANES + __builtin_popcount(in_row);
}
#endif

enum { LINE_BYTES = 64, STRIP_BYTES = 4 * LINE_BYTES, ENTRIES_AHEAD = 8 };

/* The dense rows lie anywhere, so no processor would foresee them. In a batch this may guess wrong. */
static inline void prefetch_strip(const Factors *factors, int64_t entry, int64_t offset, size_t element_bytes,
                                  size_t bytes) {
    int64_t key = factors->sparse->keys[lesser(entry + ENTRIES_AHEAD, factors->sparse->entries - 1)];
    int64_t row = key - quotient_by(factors->tall.width, key) * factors->tall.width.divisor;
    const char *strip =
        factors->dense->data + (size_t)(offset + row * last_stride(factors->dense, 2)) * element_bytes;
    for (size_t line = 0; line < bytes; line += LINE_BYTES)
        __builtin_prefetch(strip + line);
}

/* For contiguous dense rows, by strips whose sums stay in registers where `count` is a constant. */
#define DEFINE_ADD_ROWS(wide, Wide)                                                              \
    static inline __attribute__((always_inline)) void add_strip_##wide(                          \
        const Factors *factors, Row row, int64_t end, int64_t column, int64_t count) {           \
        Wide sums[STRIP_BYTES / sizeof(Wide)];                                                   \
        for (int64_t i = 0; i < count; i++)                                                      \
            sums[i] = 0;                                                                         \
        int64_t offset = row.offsets.dense + column;                                             \
        for (int64_t entry = row.begin; entry < end; entry++) {                                  \
            prefetch_strip(factors, entry, offset, sizeof(Wide), (size_t)count * sizeof(Wide));  \
            Wide factor = ((const Wide *)factors->sparse->data)[entry];                          \
            const Wide *terms =                                                                  \
                (const Wide *)factors->dense->data + offset +                                    \
                (factors->sparse->keys[entry] - row.first_key) * last_stride(factors->dense, 2); \
            for (int64_t i = 0; i < count; i++)                                                  \
                sums[i] += factor * terms[i];                                                    \
        }                                                                                        \
        memcpy((Wide *)factors->result->data + row.offsets.result + column, sums,                \
               (size_t)count * sizeof(Wide));                                                    \
    }                                                                                            \
    static inline int64_t add_rows_##wide(const Factors *factors, Row row) {                     \
        enum { STRIP = STRIP_BYTES / sizeof(Wide), LINE = LINE_BYTES / sizeof(Wide) };           \
        int64_t end = row_end(factors, row);                                                     \
        int64_t column = 0;                                                                      \
        for (; column + STRIP <= factors->tall.columns; column += STRIP)                         \
            add_strip_##wide(factors, row, end, column, STRIP);                                  \
        for (; column + LINE <= factors->tall.columns; column += LINE)                           \
            add_strip_##wide(factors, row, end, column, LINE);                                   \
        if (column < factors->tall.columns)                                                      \
            add_strip_##wide(factors, row, end, column, factors->tall.columns - column);         \
        return end;                                                                              \
    }

DEFINE_ADD_ROWS(f32, float)
DEFINE_ADD_ROWS(f64, double)

#define ADD_SCALED(wide, Wide, value)                           \
    do {                                                        \
        Wide factor = value;                                    \
        for (int64_t i = 0; i < count; i++)                     \
            sums->wide[i] += factor * ((const Wide *)terms)[i]; \
    } while (0)

static inline void add_scaled(RunBuffer *restrict sums, const Operand *sparse, int64_t entry,
                              const void *restrict terms, int64_t count) {
    if (sparse->dtype == XM_C128)
        ADD_SCALED(c128, double _Complex, ((const double _Complex *)sparse->data)[entry]);
    else if (sparse->dtype == XM_C64)
        ADD_SCALED(c64, float _Complex, ((const float _Complex *)sparse->data)[entry]);
    else if (sparse->dtype == XM_F64)
        ADD_SCALED(f64, double, load_f64(sparse->dtype, sparse->data, entry));
    else
        ADD_SCALED(f32, float, load_f32(sparse->dtype, sparse->data, entry));
}

/* For any dtype and strides. */
static inline int64_t add_runs(const Factors *factors, Row row) {
    const Operand *sparse = factors->sparse;
    const Operand *dense = factors->dense;
    int64_t end = row_end(factors, row);
    for (int64_t column = 0; column < factors->tall.columns; column += RUN) {
        int64_t count = lesser(RUN, factors->tall.columns - column);
        RunBuffer sums;
        RunBuffer terms;
        memset(&sums, 0, (size_t)count * xm_dtype_size(run_dtype(sparse->dtype)));
        for (int64_t entry = row.begin; entry < end; entry++) {
            int64_t offset =
                row.offsets.dense + (sparse->keys[entry] - row.first_key) * last_stride(dense, 2);
            add_scaled(&sums, sparse, entry,
                       run_open((Run){dense, offset + column * last_stride(dense, 1), count}, &terms), count);
        }
        run_narrow((Run){factors->result, row.offsets.result + column, count}, &sums);
    }
    return end;
}

#define DEFINE_ROWS(attributes, make_row)                                                               \
    attributes static void each_##make_row(const KernelCall *call, int64_t repeat, int64_t first,       \
                                           int64_t end) {                                               \
        const Operand result = call->operand[0];                                                        \
        const Operand sparse = call->operand[1];                                                        \
        const Operand dense = call->operand[2];                                                         \
        const Factors factors = {&result, &sparse, &dense, tall_of(call)};                              \
        int64_t width = factors.tall.width.divisor;                                                     \
        for (int64_t row = first, entry = first_entry_from(&sparse, first * width); row < end; row++)   \
            entry = make_row(&factors,                                                                  \
                             (Row){entry, row * width, row_offsets(call, &factors.tall, repeat, row)}); \
    }

/* For a single column and rows so short that their ends could not be predicted. Each entry stores the sum so
 * far, of which a mask keeps nothing when a row begins. */
#define DEFINE_SHORT_ROWS(wide, Wide, Bits)                                                                 \
    static void each_short_row_##wide(const KernelCall *call, int64_t repeat, int64_t first, int64_t end) { \
        (void)repeat;                                                                                       \
        const Operand *sparse = &call->operand[1];                                                          \
        const Divider width = divider_of(last_dim(sparse, 1));                                              \
        const int64_t *keys = sparse->keys;                                                                 \
        const Wide *values = (const Wide *)sparse->data;                                                    \
        const Wide *column = (const Wide *)call->operand[2].data;                                           \
        Wide(*sums) = (Wide *)call->operand[0].data;                                                        \
        memset(sums + first, 0, (size_t)(end - first) * sizeof *sums);                                      \
        union {                                                                                             \
            Wide number;                                                                                    \
            Bits bits;                                                                                      \
        } sum = {0};                                                                                        \
        int64_t entry = first_entry_from(sparse, first * width.divisor);                                    \
        for (int64_t stop = first_entry_from(sparse, end * width.divisor), last = 0; entry < stop;          \
             entry++) {                                                                                     \
            int64_t row = quotient_by(width, keys[entry]);                                                  \
            sum.bits &= -(Bits)(row == last);                                                               \
            sums[last = row] = sum.number += values[entry] * column[keys[entry] - row * width.divisor];     \
        }                                                                                                   \
    }

DEFINE_SHORT_ROWS(f32, float, uint32_t)
DEFINE_SHORT_ROWS(f64, double, uint64_t)

typedef void Rows(const KernelCall *call, int64_t repeat, int64_t first, int64_t end);
DEFINE_ROWS(, dot_row_f32)
DEFINE_ROWS(, dot_row_f64)
DEFINE_ROWS(VECTORIZED, add_rows_f32)
DEFINE_ROWS(VECTORIZED, add_rows_f64)
DEFINE_ROWS(, add_runs)
#if HAS_X86_KERNELS
DEFINE_ROWS(FOR_AVX512, gather_row)
#endif

static Rows *choose_rows(const KernelCall *call, const Tall *tall) {
    enum { SHORT_ROW = 5 };
    const Operand *dense = &call->operand[2];
    bool is_column = last_dim(dense, 1) == 1;
    if ((dense->dtype != XM_F32 && dense->dtype != XM_F64) ||
        (is_column ? last_stride(dense, 2) : last_stride(dense, 1)) != 1)
        return each_add_runs;
    if (is_column && tall->matrices == 1 && tall->repeats == 1 &&
        call->operand[1].entries / SHORT_ROW < tall->height)
        return dense->dtype == XM_F32 ? each_short_row_f32 : each_short_row_f64;
#if HAS_X86_KERNELS
    if (is_column && dense->dtype == XM_F32 && isa_best(ISA_AVX512) == ISA_AVX512)
        return each_gather_row;
#endif
    if (is_column)
        return dense->dtype == XM_F32 ? each_dot_row_f32 : each_dot_row_f64;
    return dense->dtype == XM_F32 ? each_add_rows_f32 : each_add_rows_f64;
}

/* A row and an entry are each a unit of work, so that neither long rows nor empty ones crowd a thread. This
 * is the row that so many units lead to. */
static int64_t row_after(const Operand *sparse, const Tall *tall, int64_t units) {
    int64_t low = 0;
    for (int64_t high = sparse->entries; low < high;) {
        int64_t middle = low + (high - low) / 2;
        if (middle + quotient_by(tall->width, sparse->keys[middle]) < units)
            low = middle + 1;
        else
            high = middle;
    }
    return units - low;
}

static void product_part(const KernelCall *call, int64_t begin, int64_t end) {
    const Operand *sparse = &call->operand[1];
    Tall tall = tall_of(call);
    int64_t units = sparse->entries + tall.matrices * tall.height;
    Rows *make_rows = choose_rows(call, &tall);
    for (int64_t repeat = begin / units; repeat * units < end; repeat++) {
        int64_t first = begin > repeat * units ? row_after(sparse, &tall, begin - repeat * units) : 0;
        int64_t last = row_after(sparse, &tall, lesser(end - repeat * units, units));
        make_rows(call, repeat, first, last);
    }
}

XStatus cpu_sparse_product(const KernelCall *call) {
    Tall tall = tall_of(call);
    cpu_for_evenly(call, tall.repeats * (call->operand[1].entries + tall.matrices * tall.height),
                   4 + lesser(tall.columns, INT32_MAX) / 4, product_part);
    return XM_OK;
}

/* ---- sparse by sparse ---- */

__attribute__((flatten)) static void entry_product_part(const KernelCall *restrict call, int64_t begin,
                                                        int64_t end) {
    const Operand *result = &call->operand[0];
    const Operand *sums = product_sums(call);
    int64_t width = last_dim(result, 1);
    size_t row_bytes = (size_t)width * xm_dtype_size(sums->dtype);
    for (int64_t row = begin; row < end; row++) {
        char *row_sums = memset(sums->data + (size_t)row * row_bytes, 0, row_bytes);
        EntryRow left = left_row(call, row);
        for (int64_t a = left.begin; a < left.end; a++) {
            EntryRow right = right_row(call, row, call->operand[1].keys[a] - left.first_key);
            for (int64_t b = right.begin; b < right.end; b++)
                add_entry_product(call, a, b, row * width + call->operand[2].keys[b] - right.first_key);
        }
        if (sums != result)
            run_narrow((Run){result, row * width, width}, row_sums);
    }
}

XStatus cpu_entry_product(const KernelCall *call) {
    enum { ADDITIONS_TO_FIND_A_ROW = 256 };
    const Operand *result = &call->operand[0];
    int64_t rows = count_over(&result->layout, result->layout.rank - 1);
    int64_t searches = lesser(call->operand[1].entries / rows + 1, INT32_MAX);
    cpu_for(call, rows, searches * ADDITIONS_TO_FIND_A_ROW + last_dim(result, 1), entry_product_part);
    return XM_OK;
}
