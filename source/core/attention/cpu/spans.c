/* Attention for a few queries on the host. A task reads a span of one head's keys and values once, a chunk at
 * a time, for several queries of the heads that share them. */
#include "core/attention/spans.h"

#include <float.h>

#include "base/isa.h"
#include "core/cpu/convert.h"
#include "core/cpu/kernels.h"
#include "core/cpu/vector.h"
#include "xmem/attention.h"

#if HAS_X86_KERNELS
#include <immintrin.h>
#endif

enum { LANES = 16, CHUNK = 16, MOST_ROWS = 8, LEAST_EXPONENT = -80 };

/* Kept a loop, which the compiler turns into vector instructions more surely than what it has unrolled. */
#define EACH_LANE(lane) _Pragma("GCC unroll 4") for (int(lane) = 0; (lane) < LANES; (lane)++)

/* Its rows are queries, which are counted through all heads. Rows of numbers are padded with zeros to whole
 * vectors, and lie `padded` apart. */
typedef struct {
    const Heads *heads;
    Head head; /* of the first row */
    int64_t first_row;
    int rows, first_key, keys, padded;
    size_t number_bytes;
    bool has_f16c;
    _Alignas(64) float chunk[CHUNK * XM_MAX_HEAD_WIDTH];
    float q[MOST_ROWS * XM_MAX_HEAD_WIDTH], result[MOST_ROWS * XM_MAX_HEAD_WIDTH];
    float scores[MOST_ROWS][LONGEST_SPAN]; /* and then the weights, which are -1 for a hidden key */
} Task;

static const char *row_at(const Task *task, int operand, Head head, int row) {
    return task->heads->operand[operand].data +
           (size_t)row_offset(task->heads, operand, head, row) * task->number_bytes;
}

#if HAS_X86_KERNELS
/* Returns how many it has done. */
FOR_AVX2 static int widen_f16(float *to, const char *from, int count) {
    for (int64_t j = 0; j + 8 <= count; j += 8)
        _mm256_storeu_ps(to + j, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(from + 2 * j))));
    return count / 8 * 8;
}
#endif

static void widen_row(const Task *task, float *restrict to, const char *from) {
    XDType dtype = task->heads->dtype;
    int width = task->heads->width;
    int done = 0;
#if HAS_X86_KERNELS
    if (dtype == XM_F16 && task->has_f16c)
        done = widen_f16(to, from, width);
#endif
#define WIDEN_CASE(SCALAR)                 \
    if (dtype == (SCALAR))                 \
        for (int j = done; j < width; j++) \
            to[j] = load_f32(SCALAR, from, j);
    WIDEN_CASE(XM_F32)
    WIDEN_CASE(XM_BF16)
    WIDEN_CASE(XM_F16)
#undef WIDEN_CASE
    for (int j = width; j < task->padded; j++)
        to[j] = 0;
}

/* Asks for a row ahead of its use, counting through the task's keys and then its values. A model's weights
 * have pushed them out of the cache since the last token, and other heads lie between them. Unless inlined
 * early, GCC drops it as doing nothing. */
static inline __attribute__((always_inline)) void prefetch_row(const Task *task, int n) {
    if (n >= 2 * task->keys)
        return;
    const char *row = row_at(task, n < task->keys ? K : V, task->head,
                             task->first_key + (n < task->keys ? n : n - task->keys));
    for (size_t at = 0; at < (size_t)task->heads->width * task->number_bytes; at += 64)
        __builtin_prefetch(row + at);
}

/* Returns how many of the task's keys from `first` on it has fetched. */
static int fetch_chunk(Task *task, int operand, int first) {
    int count = (int)lesser(CHUNK, task->keys - first);
    for (int i = 0; i < count; i++) {
        prefetch_row(task, (operand == V ? task->keys : 0) + first + i + CHUNK);
        widen_row(task, task->chunk + (int64_t)i * task->padded,
                  row_at(task, operand, task->head, task->first_key + first + i));
    }
    return count;
}

/* The sum of each of CHUNK vectors, by adding neighbours until one number is left. */
static void sum_across(float *restrict sums, float *restrict vectors) {
    float halves[CHUNK * LANES / 2];
    for (int64_t i = 0; i < CHUNK * LANES / 2; i++)
        halves[i] = vectors[2 * i] + vectors[2 * i + 1];
    for (int64_t i = 0; i < CHUNK * LANES / 4; i++)
        vectors[i] = halves[2 * i] + halves[2 * i + 1];
    for (int64_t i = 0; i < CHUNK; i++)
        sums[i] = (vectors[4 * i] + vectors[4 * i + 1]) + (vectors[4 * i + 2] + vectors[4 * i + 3]);
}

VECTORIZED static void compare(Task *task) {
    int64_t padded = task->padded;
    for (int first = 0; first < task->keys; first += CHUNK) {
        int count = fetch_chunk(task, K, first);
        for (int64_t row = 0; row < task->rows; row++) {
            const float *q = task->q + row * padded;
            float products[CHUNK * LANES];
            for (int64_t key = 0; key < CHUNK; key++) {
                const float *k = task->chunk + lesser(key, count - 1) * padded;
                float sums[LANES] = {0};
                for (int64_t j = 0; j < padded; j += LANES)
                    EACH_LANE (lane)
                        sums[lane] += q[j + lane] * k[j + lane];
                memcpy(products + key * LANES, sums, sizeof sums);
            }
            sum_across(task->scores[row] + first, products);
        }
    }
}

/* Turns a row's products into scores, and fills its last vector with hidden ones. */
static void score(Task *task, int row, int filled) {
    const Heads *heads = task->heads;
    float *scores = task->scores[row];
    Head head = nth_head(heads, (task->first_row + row) / heads->queries);
    int query = (int)((task->first_row + row) % heads->queries);
    int seen = (int)lesser(task->keys, keys_seen_before(heads, head, query + 1) - task->first_key);
    float scale = (float)heads->scale;
    for (int key = 0; key < filled; key++)
        scores[key] = key < seen ? scores[key] * scale : -INFINITY;
    for (int key = 0; has_mask(heads) && key < seen; key++) {
        float bias = bias_f32(heads, row_offset(heads, MASK, head, query), task->first_key + key);
        scores[key] = bias == -INFINITY ? bias : scores[key] + bias;
    }
}

VECTORIZED static void weigh(Task *task, int row, float *outcome) {
    int filled = (int)divided_up(task->keys, LANES) * LANES;
    score(task, row, filled);
    float *scores = task->scores[row];
    float lanes[LANES];
    EACH_LANE (lane)
        lanes[lane] = -FLT_MAX;
    for (int key = 0; key < filled; key += LANES)
        EACH_LANE (lane)
            lanes[lane] = scores[key + lane] > lanes[lane] ? scores[key + lane] : lanes[lane];
    float most = -FLT_MAX;
    EACH_LANE (lane)
        most = lanes[lane] > most ? lanes[lane] : most;

    /* The vector forms of exp are slow where they underflow. */
    float weights[LONGEST_SPAN];
    for (int key = 0; key < filled; key++) {
        float exponent = scores[key] - most;
        float weight = expf(exponent < LEAST_EXPONENT ? 0 : exponent);
        weights[key] = exponent < LEAST_EXPONENT ? 0 : weight;
    }
    memset(lanes, 0, sizeof lanes);
    for (int key = 0; key < filled; key += LANES)
        EACH_LANE (lane)
            lanes[lane] += weights[key + lane];
    float total = 0;
    EACH_LANE (lane)
        total += lanes[lane];
    for (int key = 0; key < filled; key++)
        scores[key] = scores[key] == -INFINITY ? -1 : weights[key] / total;
    outcome[OUTCOME_MOST] = most;
    outcome[OUTCOME_TOTAL] = total;
}

VECTORIZED static void gather(Task *task) {
    int64_t padded = task->padded;
    memset(task->result, 0, (size_t)(task->rows * padded) * sizeof(float));
    for (int first = 0; first < task->keys; first += CHUNK) {
        int count = fetch_chunk(task, V, first);
        for (int64_t row = 0; row < task->rows; row++) {
            const float *weights = task->scores[row] + first;
            for (int64_t j = 0; j < padded; j += LANES) {
                float sums[LANES] = {0};
                for (int64_t key = 0; key < count; key++)
                    if (weights[key] != -1)
                        EACH_LANE (lane)
                            sums[lane] += weights[key] * task->chunk[key * padded + j + lane];
                EACH_LANE (lane)
                    task->result[row * padded + j + lane] += sums[lane];
            }
        }
    }
}

static void attend_to_span(Task *task, int span) {
    const Heads *heads = task->heads;
    task->head = nth_head(heads, task->first_row / heads->queries);
    task->first_key = span * span_length(heads);
    task->keys = task->head.keys > task->first_key
                     ? (int)lesser(span_length(heads), task->head.keys - task->first_key)
                     : 0;
    for (int64_t row = 0, n = task->first_row; row < task->rows; row++, n++)
        widen_row(task, task->q + row * task->padded,
                  row_at(task, Q, nth_head(heads, n / heads->queries), (int)(n % heads->queries)));
    compare(task);
    for (int row = 0; row < task->rows; row++)
        weigh(task, row, outcome_of(heads, task->first_row + row, span));
    gather(task);
    for (int64_t row = 0; row < task->rows; row++)
        memcpy(outcome_of(heads, task->first_row + row, span) + OUTCOME_RESULT,
               task->result + row * task->padded, (size_t)heads->width * sizeof(float));
}

/* A group's rows make so many tasks for each span. */
static int64_t count_batches(const Heads *heads) {
    return divided_up(heads->group * heads->queries, MOST_ROWS);
}

static void attend_part(const KernelCall *call, int64_t begin, int64_t end) {
    Heads heads = heads_of(call);
    int64_t rows = heads.group * heads.queries;
    int64_t batches = count_batches(&heads);
    Task task;
    task.heads = &heads;
    task.number_bytes = xm_dtype_size(heads.dtype);
    task.has_f16c = isa_best(ISA_AVX2) == ISA_AVX2;
    task.padded = (int)divided_up(heads.width, LANES) * LANES;
    for (int64_t i = begin; i < end; i++) {
        int64_t done = i % batches * MOST_ROWS;
        task.first_row = i / batches / count_spans(&heads) * rows + done;
        task.rows = (int)lesser(MOST_ROWS, rows - done);
        attend_to_span(&task, (int)(i / batches % count_spans(&heads)));
    }
}

VECTORIZED static void merge(const Heads *heads, int64_t row) {
    int spans = count_spans(heads);
    float most = -FLT_MAX;
    for (int span = 0; span < spans; span++)
        most = fmaxf(most, outcome_of(heads, row, span)[OUTCOME_MOST]);
    float total = 0;
    for (int span = 0; span < spans; span++) {
        float *outcome = outcome_of(heads, row, span);
        total += outcome[OUTCOME_TOTAL] *= expf(outcome[OUTCOME_MOST] - most);
    }
    Head head = nth_head(heads, row / heads->queries);
    int query = (int)(row % heads->queries);
    if (total == 0 && may_be_blind(heads, head, query))
        total = 1;

    float result[XM_MAX_HEAD_WIDTH] = {0};
    for (int span = 0; span < spans; span++) {
        const float *outcome = outcome_of(heads, row, span);
        float share = outcome[OUTCOME_TOTAL] / total;
        for (int j = 0; j < heads->width; j++)
            result[j] += share * outcome[OUTCOME_RESULT + j];
    }
    size_t offset = (size_t)row_offset(heads, ATTENDED, head, query) * xm_dtype_size(heads->dtype);
    narrow_array(heads->dtype, heads->operand[ATTENDED].data + offset, 1, XM_F32, result, heads->width);
}

static void merge_part(const KernelCall *call, int64_t begin, int64_t end) {
    Heads heads = heads_of(call);
    for (int64_t row = begin; row < end; row++)
        merge(&heads, row);
}

XStatus cpu_attention_by_spans(const KernelCall *call) {
    Heads heads = heads_of(call);
    int64_t spans = count_spans(&heads);
    int64_t rows = lesser(MOST_ROWS, heads.group * heads.queries);
    int64_t cost = 4 * (rows + 1) * lesser(heads.keys, span_length(&heads)) * heads.width;
    cpu_for(call, heads.all_heads / heads.group * spans * count_batches(&heads), cost, attend_part);
    cpu_for(call, heads.all_heads * heads.queries, spans * heads.width, merge_part);
    return XM_OK;
}
