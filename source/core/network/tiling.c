#include "core/network/tiling.h"

#include "core/cpu/scratch.h"

/* Beyond this many terms a BLAS is faster, even if a factor must be copied for it. So it is where a large
 * factor, which each thread or block stages for itself, meets only a stem of about its size. */
enum { MOST_TERMS = 128, LARGE_FACTOR = 1024, STEM_FOR_A_LARGE_FACTOR = 16 };

typedef struct {
    size_t run_bytes;    /* that lie together in memory, on both sides */
    size_t tile_bytes;   /* with its padding */
    size_t staged_bytes; /* of all factors */
    size_t most_bytes;
    int64_t most_lanes;
    int64_t least_tiles; /* that keep the device busy */
} Geometry;

/* A multiprocessor of an A100 or later holds one or two blocks with such tiles, and a core's L2 cache its
 * own. */
static Geometry geometry_of(const Device *device) {
    if (device_is_host(device))
        return (Geometry){512, 160 * KIB, 64 * KIB, THREAD_SCRATCH_BYTES, 1024, 16};
    size_t shared = device->shared_bytes > 0 ? device->shared_bytes : 48 * KIB;
    return (Geometry){128, min_size(36 * KIB, shared * 3 / 8), 32 * KIB, shared, MOVE_WIDTH, 128};
}

static const Vertex *vertex_of(const Tiling *tiling, int32_t tensor) {
    return &tiling->builder->tree->vertex[tensor];
}

static bool is_on_host(const Tiling *tiling) {
    return device_is_host(tiling->builder->device);
}

/* ---- within a tile ---- */

/* The modes that a tile has of a stem, but for the lanes. At both ends they are in the order of memory. */
static Modes modes_in_tile(const Tiling *tiling, int stage) {
    Modes whole = stage == 0                ? tiling->from
                  : stage == tiling->stages ? tiling->to
                                            : best_order(tiling->builder->tree, tiling->stem[stage]);
    Modes modes = {0};
    for (int i = 0; i < whole.count; i++) {
        const Mode *part = modes_find(&tiling->rows, whole.at[i].label);
        if (!part || part->length > 1)
            modes_add(&modes, part ? *part : whole.at[i]);
    }
    return modes;
}

/* Odd strides spread a GPU's threads over its banks. On the host, a line between terms spreads them over the
 * cache's sets. */
static int64_t padded(const Tiling *tiling, int64_t stride) {
    return is_on_host(tiling) ? stride + 2 * (int64_t)LEAST_LANES : stride | 1;
}

TileLayout tiling_layout(const Tiling *tiling, int stage) {
    TileLayout layout = {modes_in_tile(tiling, stage)};
    if (stage < tiling->stages) {
        const Vertex *factor = vertex_of(tiling, tiling->factor[stage]);
        const Vertex *next = vertex_of(tiling, tiling->stem[stage + 1]);
        Modes shared = modes_in(&layout.rows, factor);
        layout.rows = modes_not_in(&layout.rows, factor);
        layout.inner = modes_not_in(&shared, next);
        layout.batch = modes_in(&shared, next);
    }
    layout.term_stride = padded(tiling, modes_pack(&layout.rows, tiling->pitch));
    layout.size = modes_pack(&layout.batch, modes_pack(&layout.inner, layout.term_stride));
    return layout;
}

Modes tiling_columns(const Tiling *tiling, int stage, const Modes *next) {
    Modes own = modes_in(next, vertex_of(tiling, tiling->factor[stage]));
    return modes_not_in(&own, vertex_of(tiling, tiling->stem[stage]));
}

/* The inner modes take what they can hold of a mode, unless an earlier one has passed them by. */
static void add_to_move(MoveModes *move, int64_t length, int64_t tensor_stride, int64_t tile_stride) {
    bool is_open = move->outer[IN_TENSOR].count == 0;
    int64_t inner = is_open ? divisor_up_to(length, MOVE_WIDTH / modes_elements(&move->inner[IN_TENSOR])) : 1;
    const int64_t strides[] = {[IN_TENSOR] = tensor_stride, [IN_TILE] = tile_stride};
    for (int side = IN_TENSOR; side <= IN_TILE; side++) {
        if (inner > 1)
            modes_add(&move->inner[side], (Mode){.length = inner, .stride = strides[side]});
        if (inner < length)
            modes_add(&move->outer[side], (Mode){.length = length / inner, .stride = strides[side] * inner});
    }
}

MoveModes tiling_move(const Tiling *tiling, int stage) {
    TileLayout layout = tiling_layout(tiling, stage);
    Modes tile = layout.rows;
    modes_append(&tile, &layout.inner);
    modes_append(&tile, &layout.batch);
    const Modes *tensor = stage == 0 ? &tiling->from : &tiling->to;
    MoveModes move = {0};
    for (const Mode *mode = tensor->at; mode < tensor->at + tensor->count; mode++) {
        const Mode *lanes = modes_find(&tiling->lanes, mode->label);
        const Mode *rest = modes_find(&tile, mode->label);
        if (lanes)
            add_to_move(&move, lanes->length, mode->stride, lanes->stride);
        if (rest)
            add_to_move(&move, rest->length, mode->stride * (lanes ? lanes->length : 1), rest->stride);
    }
    return move;
}

Footprint tiling_footprint(const Tiling *tiling) {
    Footprint footprint = {modes_elements(&tiling->passive) / modes_elements(&tiling->lanes) /
                               modes_elements(&tiling->rows),
                           .tile = 1};
    int64_t tasks = 0;
    for (int stage = 0; stage <= tiling->stages; stage++) {
        TileLayout layout = tiling_layout(tiling, stage);
        footprint.tile = layout.size > footprint.tile ? layout.size : footprint.tile;
        if (stage == tiling->stages)
            break;
        int64_t batch = modes_elements(&layout.batch);
        int64_t terms = modes_elements(&layout.inner);
        int64_t columns = (int64_t)vertex_of(tiling, tiling->factor[stage])->elements / batch / terms;
        int64_t groups = batch * divided_up(columns, TASK_SIDE);
        footprint.staged += groups * terms * TASK_SIDE;
        footprint.factor_offsets += terms + groups * TASK_SIDE;
        tasks += groups * divided_up(modes_elements(&layout.rows), TASK_SIDE);
    }
    footprint.tile = (int64_t)round_up((size_t)footprint.tile, LEAST_LANES);
    footprint.hot_bytes = sizeof(Chain) + (size_t)tasks * sizeof(TileTask);
    for (int stage = 0; stage <= tiling->stages; stage += tiling->stages) {
        MoveModes move = tiling_move(tiling, stage);
        footprint.hot_bytes += (size_t)modes_elements(&move.outer[IN_TILE]) * sizeof(OffsetPair);
    }
    footprint.bytes = (size_t)(2 * footprint.tile + footprint.staged) * tiling->builder->element_bytes +
                      footprint.hot_bytes + (size_t)footprint.staged / TASK_SIDE * sizeof(SiftedTerm);
    return footprint;
}

/* ---- choosing the tile ---- */

static bool fits(const Tiling *tiling, const Geometry *geometry) {
    Footprint footprint = tiling_footprint(tiling);
    size_t element_bytes = tiling->builder->element_bytes;
    return (size_t)footprint.tile * element_bytes <= geometry->tile_bytes &&
           (size_t)footprint.staged * element_bytes <= geometry->staged_bytes &&
           footprint.bytes <= geometry->most_bytes;
}

/* On a GPU the lanes of a row lie in reverse order of significance. Where the result's fastest modes are the
 * first few of the lanes' and then some of the rows', neighbouring threads still meet in no bank. */
static void choose_lanes(Tiling *tiling, int64_t run) {
    Modes *lanes = &tiling->lanes;
    *lanes = tiling->rows = tiling->passive;
    int64_t width = 1;
    for (int i = 0; i < lanes->count; i++) {
        lanes->at[i].length = divisor_from(lanes->at[i].length, divided_up(run, width));
        width *= lanes->at[i].length;
        tiling->rows.at[i].length = 1;
    }
    modes_pack(lanes, 1);
    for (int i = 0; !is_on_host(tiling) && i < lanes->count; i++)
        lanes->at[i].stride = width / lanes->at[i].stride / lanes->at[i].length;
    tiling->pitch =
        is_on_host(tiling) ? (int64_t)round_up((size_t)width, LEAST_LANES) : padded(tiling, width);
}

/* Takes as much into the rows as makes a tile lie in runs in the result too. */
static void cover_runs_of_result(Tiling *tiling, int64_t run) {
    int64_t covered = 1;
    for (const Mode *mode = tiling->to.at; mode < tiling->to.at + tiling->to.count && covered < run; mode++) {
        const Mode *lanes = modes_find(&tiling->lanes, mode->label);
        if (!lanes) {
            covered *= mode->length;
            continue;
        }
        covered *= lanes->length;
        int64_t rows = divisor_from(mode->length / lanes->length, divided_up(run, covered));
        tiling->rows.at[lanes - tiling->lanes.at].length = rows;
        covered *= rows;
    }
}

/* The least tile that serves. False if it is too large. */
static bool choose_tile(Tiling *tiling, const Geometry *geometry) {
    const Builder *builder = tiling->builder;
    int32_t last = tiling->stem[tiling->stages];
    tiling->to = goes_to_result(builder, last) ? builder->result.modes : best_order(builder->tree, last);
    tiling->passive = tiling->from;
    for (int stage = 0; stage < tiling->stages; stage++)
        tiling->passive = modes_not_in(&tiling->passive, vertex_of(tiling, tiling->factor[stage]));
    int64_t run = (int64_t)(geometry->run_bytes / builder->element_bytes);
    choose_lanes(tiling, run);
    cover_runs_of_result(tiling, run);
    int64_t lanes = modes_elements(&tiling->lanes);
    bool has_lanes = lanes >= (tiling->stages == 1 ? LEAST_LANES : run) && lanes <= geometry->most_lanes;
    return has_lanes && fits(tiling, geometry);
}

/* Adds rows while there is room, and tiles enough are left. */
static void fill_tile(Tiling *tiling, const Geometry *geometry) {
    for (int i = 0; i < tiling->rows.count; i++) {
        Footprint footprint = tiling_footprint(tiling);
        int64_t room = (int64_t)(geometry->tile_bytes / tiling->builder->element_bytes) / footprint.tile + 1;
        int64_t *rows = &tiling->rows.at[i].length;
        int64_t before = *rows;
        int64_t left = tiling->passive.at[i].length / tiling->lanes.at[i].length / before;
        int64_t more = lesser(2 * room, footprint.tiles / geometry->least_tiles) + 1;
        do {
            more = divisor_up_to(left, more - 1);
            *rows = before * more;
        } while (more > 1 && !fits(tiling, geometry));
        if (more < left)
            return;
    }
}

/* ---- choosing the steps ---- */

static bool has_short_offsets(const Builder *builder, int32_t tensor) {
    return !tree_is_leaf(builder->tree, tensor) || modes_span(&builder->array[tensor].modes) <= UINT32_MAX;
}

static void begin(Tiling *tiling, const Builder *builder, int32_t first) {
    int32_t stem = tree_larger_factor(builder->tree, first);
    *tiling = (Tiling){builder, .stem = {stem}, .from = builder->array[stem].modes};
}

static void add_stage(Tiling *tiling) {
    const Vertex *stem = vertex_of(tiling, tiling->stem[tiling->stages]);
    tiling->factor[tiling->stages++] = stem->sibling;
    tiling->stem[tiling->stages] = stem->parent;
}

static bool may_add_stage(const Tiling *tiling, const Geometry *geometry) {
    const Builder *builder = tiling->builder;
    int32_t tensor = tiling->stem[tiling->stages];
    const Vertex *stem = vertex_of(tiling, tensor);
    if (tiling->stages == MOST_STAGES || stem->parent == NO_TENSOR)
        return false;
    const Vertex *next = vertex_of(tiling, stem->parent);
    double factor = vertex_of(tiling, stem->sibling)->elements;
    return (factor <= LARGE_FACTOR || STEM_FOR_A_LARGE_FACTOR * factor <= stem->elements) &&
           tree_larger_factor(builder->tree, stem->parent) == tensor &&
           next->varies == (builder->phase == EACH_SLICE) && factor <= (double)geometry->staged_bytes &&
           next->multiply_adds <= MOST_TERMS * next->elements && has_short_offsets(builder, tensor) &&
           has_short_offsets(builder, stem->sibling);
}

int32_t chain_end(const Builder *builder, int32_t tensor) {
    Geometry geometry = geometry_of(builder->device);
    Tiling tiling;
    begin(&tiling, builder, tensor);
    int32_t end = NO_TENSOR;
    while (may_add_stage(&tiling, &geometry)) {
        add_stage(&tiling);
        if (!choose_tile(&tiling, &geometry))
            break;
        end = tiling.stem[tiling.stages];
    }
    return end;
}

void tiling_of_chain(Tiling *tiling, const Builder *builder, int32_t first, int32_t last) {
    Geometry geometry = geometry_of(builder->device);
    begin(tiling, builder, first);
    while (tiling->stem[tiling->stages] != last)
        add_stage(tiling);
    choose_tile(tiling, &geometry);
    fill_tile(tiling, &geometry);
}
