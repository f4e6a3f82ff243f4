#include "core/map/align.h"

#include "core/check.h"
#include "core/map/rules.h"
#include "core/sparse/arrange.h"
#include "core/sparse/choose.h"
#include "core/sparse/values.h"

typedef struct {
    Map *map;
    Merge merge;
    const XShape *shape;
    XMem *pool;
    Temporaries *made;
    const XTensor *pattern; /* row-major, with the keys so far */
    XTensor *result;        /* the pattern, if it has been made to be the result */
    unsigned aligned;       /* a bit for each input that fits it */
} Alignment;

static int64_t entries_of(const XTensor *sparse) {
    return sparse->storage->entries;
}

static bool has_same_keys(const XTensor *a, const XTensor *b) {
    return a->storage == b->storage && a->rank == b->rank &&
           memcmp(a->axes, b->axes, 2 * (size_t)a->rank * sizeof *a->axes) == 0;
}

static XStatus take_pattern(Alignment *it, XTensor *pattern, bool is_result) {
    it->pattern = temporaries_keep(it->made, pattern);
    it->result = is_result ? pattern : NULL;
    it->aligned = 0;
    return pattern ? XM_OK : noted_cause()->status;
}

/* Keeps the entries under which a sparse input has one, without repeating it to the result's shape. */
static XStatus narrow_to(Alignment *it, const XTensor *input) {
    XTensor *ones = temporaries_keep(it->made, sparse_pattern(input, it->pool));
    XTensor *found = ones ? temporaries_keep(it->made, sample_at_entries(ones, it->pattern, it->pool)) : NULL;
    return take_pattern(it, found ? sparse_where(found, it->pattern, it->pool) : NULL, false);
}

/* The merge itself aligns the values of two inputs of one dtype, if they are all that there are. */
static XStatus merge_with(Alignment *it, const XTensor *expanded) {
    Map *map = it->map;
    bool aligns = input_count(map) == 2 && it->pattern->dtype == expanded->dtype;
    XTensor *values[2] = {NULL};
    XStatus status = take_pattern(
        it,
        sparse_merge(it->pool, result_dtype(map), it->merge, it->pattern, expanded, aligns ? values : NULL),
        true);
    int second = map->input[0] == expanded ? 0 : 1;
    for (int i = 0; aligns && i < 2; i++)
        map->input[i == second] = temporaries_keep(it->made, values[i]);
    it->aligned = aligns ? 3 : 0;
    return status;
}

static XStatus add_input(Alignment *it, int place) {
    const XTensor *input = it->map->input[place];
    if (it->pattern && it->merge == INTERSECTION && !has_dims(input, it->shape->rank, it->shape->dim))
        return narrow_to(it, input);
    input = it->map->input[place] = temporaries_keep(it->made, sparse_expanded(input, it->shape, it->pool));
    if (!input)
        return noted_cause()->status;
    if (it->pattern && has_same_keys(it->pattern, input)) {
        it->aligned |= 1U << place;
    } else if (it->pattern && entries_of(it->pattern) > 0 && entries_of(input) > 0) {
        return merge_with(it, input);
    } else if (!it->pattern || (entries_of(input) == 0) == (it->merge == INTERSECTION)) {
        it->pattern = input;
        it->result = NULL;
        it->aligned = 1U << place;
    }
    return XM_OK;
}

/* The share of its elements that a sparse input stores, which repeating it does not change. */
static double density(const XTensor *input) {
    return (double)entries_of(input) / (double)tensor_count(input);
}

/* Of a product's two sparse inputs, the one to begin with: one of the result's shape, or else the thinner. */
static int leader(const Map *map, const XShape *shape) {
    const XTensor *a = map->input[0];
    const XTensor *b = map->input[1];
    if (!b || !tensor_is_sparse(a) || !tensor_is_sparse(b) || has_dims(a, shape->rank, shape->dim))
        return 0;
    return has_dims(b, shape->rank, shape->dim) || density(b) < density(a);
}

static XStatus find_pattern(Alignment *it) {
    int count = input_count(it->map);
    int first = it->merge == INTERSECTION ? leader(it->map, it->shape) : 0;
    for (int i = 0; i < count; i++)
        if (tensor_is_sparse(it->map->input[(first + i) % count]))
            TRY(add_input(it, (first + i) % count));
    return XM_OK;
}

/* A scaled or cast view keeps its order, and so needs no sort. */
XTensor *map_align(Map *map, Support support, const XShape *shape, XMem *pool, Temporaries *made) {
    const XTensor *x = map->input[0];
    if ((map->formula == FORMULA_SCALE || map->formula == FORMULA_COPY) &&
        has_dims(x, shape->rank, shape->dim))
        return temporaries_keep(made, sparse_like(x, result_dtype(map), pool));
    Alignment it = {map, support == UNDER_ALL ? INTERSECTION : UNION, shape, pool, made};
    TRY_OR_NULL(find_pattern(&it));
    for (int i = 0; i < input_count(map); i++) {
        const XTensor *input = map->input[i];
        if (!(it.aligned >> i & 1) && !is_number(input) &&
            !(map->input[i] = temporaries_keep(made, sample_at_entries(input, it.pattern, pool))))
            return NULL;
    }
    return it.result ? it.result : temporaries_keep(made, sparse_like(it.pattern, result_dtype(map), pool));
}
