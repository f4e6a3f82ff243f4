/* Attention on the host. The workers share the heads, and OpenBLAS multiplies their tiles, which are small
 * enough for it to leave its own threads alone. */
#include <cblas.h>

#include "core/attention/heads.h"
#include "core/cpu/openblas.h"
#include "core/cpu/vector.h"

enum { TILE = 64 };

/* Some queries and some keys of one head. Its scores lie key by key, TILE apart, so that the loops of the
 * softmax run across the queries and need no sums across a vector. */
typedef struct {
    const Heads *heads;
    Head head;
    int query, queries;
    int key, keys;
} Tile;

static Tile first_tile(const Heads *heads, Head head, int query) {
    return (Tile){heads, head, query, (int)lesser(TILE, heads->queries - query), 0, 0};
}

/* Moves on to the next keys that any of the queries sees, if there are any. */
static bool next_keys(Tile *tile) {
    int most = (int)lesser(TILE, MULTIPLICATIONS_ON_ONE_THREAD / TILE / tile->heads->width);
    tile->key += tile->keys;
    tile->keys = (int)lesser(most, keys_seen_before(tile->heads, tile->query + tile->queries) - tile->key);
    return tile->keys > 0;
}

/* How many of the tile's queries come before the first that sees one of its keys. */
static int blind_queries(const Tile *tile, int key) {
    return first_query_to_see(tile->heads, tile->key + key) - tile->query;
}

static int lead(const Tile *tile, int operand) {
    return (int)tile->heads->operand[operand].row_stride;
}

#define Real float
#define NAMED(name) name##_f32
#define MATH(function) function##f
#define GEMM cblas_sgemm
#define LEAST_EXPONENT (-80)
#include "core/attention/cpu/attention.inc"

#define Real double
#define NAMED(name) name##_f64
#define MATH(function) function
#define GEMM cblas_dgemm
#define LEAST_EXPONENT (-700)
#include "core/attention/cpu/attention.inc"

static void attend_part(const KernelCall *call, int64_t begin, int64_t end) {
    Heads heads = heads_of(call);
    int64_t tiles = divided_up(heads.queries, TILE);
    for (int64_t i = begin; i < end; i++) {
        Tile tile = first_tile(&heads, nth_head(&heads, i / tiles), (int)(tiles - 1 - i % tiles) * TILE);
        (call->operand[Q].dtype == XM_F32 ? attend_f32 : attend_f64)(&tile);
    }
}

XStatus cpu_attention(const KernelCall *call) {
    Heads heads = heads_of(call);
    int64_t cost = lesser(TILE, heads.queries) * heads.keys * heads.width;
    return blas_for(call, heads.all_heads * divided_up(heads.queries, TILE), cost, attend_part);
}

static void differentiate_part(const KernelCall *call, int64_t begin, int64_t end) {
    Heads heads = heads_of(call);
    for (int64_t head = begin * heads.group; head < end * heads.group; head++)
        (call->operand[Q].dtype == XM_F32 ? differentiate_f32 : differentiate_f64)(&heads,
                                                                                   nth_head(&heads, head));
}

/* All the queries of a group add to the gradients of its keys, so one thread takes them, in order. */
XStatus cpu_attention_gradient(const KernelCall *call) {
    Heads heads = heads_of(call);
    return blas_for(call, heads.all_heads / heads.group,
                    heads.group * lesser(TILE, heads.queries) * heads.keys * heads.width, differentiate_part);
}
