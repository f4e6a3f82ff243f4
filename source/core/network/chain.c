/* Writing a chain's table. */
#include "core/network/chain.h"

#include "core/network/tiling.h"

/* The table's hot and cold parts are written side by side. */
typedef struct {
    Chain *chain;
    uint32_t hot, cold;
} Writer;

/* Returns the place of so many bytes more of a part. */
static uint32_t claim(uint32_t *next, int64_t count, size_t bytes) {
    uint32_t place = *next;
    *next += (uint32_t)((size_t)count * bytes);
    return place;
}

static void *part_at(const Writer *writer, uint32_t place) {
    return (char *)writer->chain + place;
}

static TileMove write_move(Writer *writer, const MoveModes *modes) {
    const Modes *tensor = &modes->inner[IN_TENSOR];
    const Modes *tile = &modes->inner[IN_TILE];
    TileMove move = {.inner_count = (uint32_t)modes_elements(tile),
                     .outer_count = (uint32_t)modes_elements(&modes->outer[IN_TILE]),
                     .run = 1};
    move.inner = claim(&writer->cold, move.inner_count, sizeof(OffsetPair));
    move.outer = claim(&writer->hot, move.outer_count, sizeof(OffsetPair));
    modes_tabulate(tensor, tile, part_at(writer, move.inner));
    modes_tabulate(&modes->outer[IN_TENSOR], &modes->outer[IN_TILE], part_at(writer, move.outer));
    for (int i = 0; i < tile->count && tensor->at[i].stride == move.run && tile->at[i].stride == move.run;
         i++)
        move.run *= (uint32_t)tile->at[i].length;
    return move;
}

/* One index of the batch and TASK_SIDE columns, with their offsets in the next tile and in the factor. */
typedef struct {
    int64_t from;
    int64_t to[TASK_SIDE], in_factor[TASK_SIDE];
} ColumnGroup;

/* The modes of a stage, each with the strides of the tensor that its name tells. */
typedef struct {
    TileLayout from;
    Modes rows_to, batch_to, columns_to;
    Modes inner_in_factor, batch_in_factor, columns_in_factor;
} StageModes;

static StageModes modes_of_stage(const Tiling *tiling, int stage) {
    const Modes *factor = &tiling->builder->array[tiling->factor[stage]].modes;
    TileLayout next = tiling_layout(tiling, stage + 1);
    Modes to = next.rows;
    modes_append(&to, &next.inner);
    modes_append(&to, &next.batch);
    StageModes modes = {tiling_layout(tiling, stage), .columns_to = tiling_columns(tiling, stage, &to)};
    modes.rows_to = modes_within(&modes.from.rows, &to);
    modes.batch_to = modes_within(&modes.from.batch, &to);
    modes.inner_in_factor = modes_within(&modes.from.inner, factor);
    modes.batch_in_factor = modes_within(&modes.from.batch, factor);
    modes.columns_in_factor = modes_within(&modes.columns_to, factor);
    return modes;
}

/* Columns that it lacks repeat its last. */
static ColumnGroup column_group(const StageModes *modes, int64_t batch, int64_t first) {
    ColumnGroup group = {modes_offset(&modes->from.batch, batch)};
    for (int i = 0; i < TASK_SIDE; i++) {
        int64_t column = lesser(first + i, modes_elements(&modes->columns_to) - 1);
        group.to[i] = modes_offset(&modes->batch_to, batch) + modes_offset(&modes->columns_to, column);
        group.in_factor[i] =
            modes_offset(&modes->batch_in_factor, batch) + modes_offset(&modes->columns_in_factor, column);
    }
    return group;
}

static void write_tasks(Writer *writer, TileStage *stage, const StageModes *modes, const ColumnGroup *group) {
    int64_t rows = modes_elements(&modes->rows_to);
    for (int64_t first = 0; first < rows; first += TASK_SIDE, stage->task_count++) {
        TileTask *task = part_at(writer, claim(&writer->hot, 1, sizeof *task));
        task->factor = stage->staged_start + stage->staged_count;
        task->rows = (uint32_t)lesser(rows - first, TASK_SIDE);
        for (int i = 0; i < TASK_SIDE; i++) {
            int64_t row = lesser(first + i, rows - 1);
            task->from[i] = (uint16_t)(group->from + modes_offset(&modes->from.rows, row));
            task->row[i] = (uint16_t)modes_offset(&modes->rows_to, row);
            task->column[i] = (uint16_t)group->to[i];
        }
    }
}

static void write_factor_offset(Writer *writer, int64_t offset) {
    *(uint32_t *)part_at(writer, claim(&writer->cold, 1, sizeof(uint32_t))) = (uint32_t)offset;
}

static void write_stage(Writer *writer, const StageModes *modes) {
    Chain *chain = writer->chain;
    TileStage *stage = &chain->stage[chain->stage_count++];
    *stage = (TileStage){.tasks = writer->hot,
                         .terms = (uint32_t)modes_elements(&modes->from.inner),
                         .term_stride = (uint32_t)modes->from.term_stride,
                         .staged_start = chain->staged_size,
                         .offsets = writer->cold};
    for (int64_t term = 0; term < stage->terms; term++)
        write_factor_offset(writer, modes_offset(&modes->inner_in_factor, term));
    for (int64_t batch = 0; batch < modes_elements(&modes->batch_to); batch++) {
        for (int64_t column = 0; column < modes_elements(&modes->columns_to); column += TASK_SIDE) {
            ColumnGroup group = column_group(modes, batch, column);
            write_tasks(writer, stage, modes, &group);
            for (int i = 0; i < TASK_SIDE; i++)
                write_factor_offset(writer, group.in_factor[i]);
            stage->staged_count += stage->terms * TASK_SIDE;
        }
    }
    chain->staged_size += stage->staged_count;
}

static void write_digits(Chain *chain, const Tiling *tiling) {
    chain->tiles = 1;
    for (int i = 0; i < tiling->passive.count; i++) {
        Mode mode = tiling->passive.at[i];
        int64_t within = tiling->lanes.at[i].length * tiling->rows.at[i].length;
        if (within == mode.length)
            continue;
        chain->digit[chain->digit_count++] =
            (TileDigit){chain->tiles, (uint32_t)(mode.length / within), (uint32_t)(mode.stride * within),
                        (uint32_t)(modes_stride(&tiling->to, mode.label) * within)};
        chain->tiles *= (uint32_t)(mode.length / within);
    }
}

static XStatus emit_chain_table(Builder *builder, const Tiling *tiling, const Footprint *footprint) {
    const MoveModes load = tiling_move(tiling, 0);
    const MoveModes store = tiling_move(tiling, tiling->stages);
    size_t inner = (size_t)(modes_elements(&load.inner[IN_TILE]) + modes_elements(&store.inner[IN_TILE]));
    Chain *chain = emit_table(builder, footprint->hot_bytes + inner * sizeof(OffsetPair) +
                                           (size_t)footprint->factor_offsets * sizeof(uint32_t));
    if (!chain)
        return XM_ERR_NO_MEMORY;
    chain->tile_size = (uint32_t)footprint->tile;
    chain->lanes = (uint32_t)modes_elements(&tiling->lanes);
    chain->hot_bytes = (uint32_t)footprint->hot_bytes;
    Writer writer = {chain, sizeof *chain, chain->hot_bytes};
    for (int stage = 0; stage < tiling->stages; stage++) {
        StageModes modes = modes_of_stage(tiling, stage);
        write_stage(&writer, &modes);
    }
    chain->load = write_move(&writer, &load);
    chain->store = write_move(&writer, &store);
    write_digits(chain, tiling);
    return XM_OK;
}

static XStatus emit_whole(Builder *builder, int32_t tensor) {
    const Array *array = &builder->array[tensor];
    return emit_flat(builder, array->address, modes_span(&array->modes));
}

XStatus emit_chain(Builder *builder, int32_t first, int32_t last) {
    Tiling tiling;
    tiling_of_chain(&tiling, builder, first, last);
    builder->made[last] = true;
    if (goes_to_result(builder, last))
        builder->array[last] = builder->result;
    else
        TRY(array_new(builder, tiling.to, &builder->array[last]));

    Footprint footprint = tiling_footprint(&tiling);
    Instruction instruction = {DO_CHAIN, .pieces = (size_t)footprint.tiles, .shared_bytes = footprint.bytes};
    for (int stage = 1; stage <= tiling.stages; stage++)
        instruction.multiply_adds += builder->tree->vertex[tiling.stem[stage]].multiply_adds;
    TRY(emit(builder, instruction));
    TRY(emit_whole(builder, last));
    TRY(emit_chain_table(builder, &tiling, &footprint));
    TRY(emit_whole(builder, tiling.stem[0]));
    for (int stage = 0; stage < tiling.stages; stage++)
        TRY(emit_whole(builder, tiling.factor[stage]));
    return XM_OK;
}
