/* Attention on the host. The workers share the heads. Where OpenBLAS multiplies their tiles, those are small
 * enough for it to leave its own threads alone. */
#include <cblas.h>

#include "base/workers.h"
#include "core/attention/heads.h"
#include "core/cpu/openblas.h"
#include "core/cpu/scratch.h"
#include "core/cpu/vector.h"
#include "core/linalg/cpu/blocked.h"

enum { TILE = 64 };

/* Whose gradients a pass finds. */
typedef enum { OF_QUERIES = 1, OF_KEYS, OF_BOTH } Sides;

/* Some queries and some keys of one head. Its scores lie key by key, TILE apart, so that the loops of the
 * softmax run across the queries and need no sums across a vector. */
typedef struct {
    const Heads *heads;
    Head head;
    int query, queries;
    int key, keys;
    void *bias; /* room for the tile's part of a mask, which lies as the scores do */
} Tile;

/* Before the keys from `key` on. */
static Tile tile_at(const Heads *heads, Head head, int query, int key, void *bias) {
    return (Tile){heads, head, query, (int)lesser(TILE, heads->queries - query), key, 0, bias};
}

static int keys_in_a_tile(const Heads *heads) {
    return (int)lesser(TILE, MULTIPLICATIONS_ON_ONE_THREAD / TILE / heads->width);
}

/* Moves on to the next keys before `end` that any of the queries may see, if there are any. */
static bool next_keys(Tile *tile, int end) {
    int seen = keys_seen_before(tile->heads, tile->head, tile->query + tile->queries);
    tile->key += tile->keys;
    tile->keys = (int)lesser(keys_in_a_tile(tile->heads), lesser(seen, end) - tile->key);
    return tile->keys > 0;
}

/* How many of the tile's queries come before the first that sees one of its keys. */
static int blind_queries(const Tile *tile, int key) {
    return first_query_to_see(tile->heads, tile->head, tile->key + key) - tile->query;
}

static int lead(const Tile *tile, int operand) {
    return (int)tile->heads->operand[operand].row_stride;
}

static void sgemm(CBLAS_ORDER order, CBLAS_TRANSPOSE of_a, CBLAS_TRANSPOSE of_b, int m, int n, int k,
                  float alpha, const float *a, int a_lead, const float *b, int b_lead, float beta, float *c,
                  int c_lead) {
    if (blocked_outruns_sgemm())
        blocked_sgemm(of_a == CblasTrans, of_b == CblasTrans, m, n, k, alpha, a, a_lead, b, b_lead, beta, c,
                      c_lead);
    else
        cblas_sgemm(order, of_a, of_b, m, n, k, alpha, a, a_lead, b, b_lead, beta, c, c_lead);
}

static XStatus tiles_for(const KernelCall *call, int64_t count, int64_t cost, KernelPart *body) {
    bool is_blocked = call->operand[Q].dtype == XM_F32 && blocked_outruns_sgemm();
    return (is_blocked ? cpu_for_with_scratch : blas_for)(call, count, cost, body);
}

#define Real float
#define NAMED(name) name##_f32
#define MATH(function) function##f
#define GEMM sgemm
#define LEAST_EXPONENT (-80)
#include "core/attention/cpu/attention.inc"

#define Real double
#define NAMED(name) name##_f64
#define MATH(function) function
#define GEMM cblas_dgemm
#define LEAST_EXPONENT (-700)
#include "core/attention/cpu/attention.inc"

#define IN_ITS_TYPE(heads, function) ((heads).dtype == XM_F32 ? function##_f32 : function##_f64)

static int64_t query_tiles(const Heads *heads) {
    return divided_up(heads->queries, TILE);
}

static int64_t key_tiles(const Heads *heads) {
    return divided_up(heads->keys, keys_in_a_tile(heads));
}

/* Of a tile of queries with all keys. */
static int64_t cost_of(const Heads *heads) {
    return lesser(TILE, heads->queries) * heads->keys * heads->width;
}

/* A head's last queries see the most keys, so they go first. */
static int first_query_of_task(const Heads *heads, int64_t task) {
    return (int)(query_tiles(heads) - 1 - task % query_tiles(heads)) * TILE;
}

static void attend_part(const KernelCall *call, int64_t begin, int64_t end) {
    Heads heads = heads_of(call);
    for (int64_t i = begin; i < end; i++)
        IN_ITS_TYPE(heads, attend)
    (&heads, nth_head(&heads, i / query_tiles(&heads)), first_query_of_task(&heads, i));
}

XStatus cpu_attention(const KernelCall *call) {
    Heads heads = heads_of(call);
    return tiles_for(call, heads.all_heads * query_tiles(&heads), cost_of(&heads), attend_part);
}

static void differentiate_groups(const KernelCall *call, int64_t begin, int64_t end) {
    Heads heads = heads_of(call);
    for (int64_t i = begin; i < end; i++)
        IN_ITS_TYPE(heads, differentiate_group)
    (&heads, nth_head(&heads, i * heads.group), 0, heads.keys, OF_BOTH);
}

static void differentiate_queries(const KernelCall *call, int64_t begin, int64_t end) {
    Heads heads = heads_of(call);
    for (int64_t i = begin; i < end; i++) {
        Head head = nth_head(&heads, i / query_tiles(&heads));
        IN_ITS_TYPE(heads, differentiate)
        (&heads, head, first_query_of_task(&heads, i), 0, heads.keys, OF_QUERIES);
    }
}

static void differentiate_keys(const KernelCall *call, int64_t begin, int64_t end) {
    Heads heads = heads_of(call);
    for (int64_t i = begin; i < end; i++) {
        Head head = nth_head(&heads, i / key_tiles(&heads) * heads.group);
        int key = (int)(i % key_tiles(&heads)) * keys_in_a_tile(&heads);
        int after = (int)lesser(key + keys_in_a_tile(&heads), heads.keys);
        IN_ITS_TYPE(heads, differentiate_group)(&heads, head, key, after, OF_KEYS);
    }
}

static void differentiate_bias(const KernelCall *call, int64_t begin, int64_t end) {
    Heads heads = heads_of(call);
    for (int64_t i = begin; i < end; i++)
        IN_ITS_TYPE(heads, differentiate_bias)
    (&heads, i / key_tiles(&heads), (int)(i % key_tiles(&heads)) * keys_in_a_tile(&heads));
}

/* All the queries of a group add to the gradients of its keys, so one thread takes them, in order. With too
 * few groups for the threads, each side gets a pass of its own. That takes seven products for five, and gives
 * the same bits. */
XStatus cpu_attention_gradient(const KernelCall *call) {
    Heads heads = heads_of(call);
    int64_t groups = heads.all_heads / heads.group;
    int64_t cost = cost_of(&heads);
    if (7 * groups >= 5 * (int64_t)workers_available()) {
        TRY(tiles_for(call, groups, heads.group * cost, differentiate_groups));
    } else {
        TRY(tiles_for(call, heads.all_heads * query_tiles(&heads), cost, differentiate_queries));
        TRY(tiles_for(call, groups * key_tiles(&heads), heads.group * cost, differentiate_keys));
    }
    if (!has_operand(call, D_MASK))
        return XM_OK;
    int64_t matrices = count_bias_matrices(&heads, sharers_of_bias(&heads));
    return tiles_for(call, matrices * key_tiles(&heads), cost, differentiate_bias);
}

XStatus cpu_attention_lengths(const KernelCall *call) {
    for (int64_t place = 0; place < operand_count(&call->operand[0]); place++)
        if (!copy_length(call, place))
            TRY(cpu_defer_error(call,
                                index_error(call, &call->operand[1], place, (int64_t)call->parameter[0])));
    return XM_OK;
}
