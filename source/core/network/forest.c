#include "core/network/forest.h"

#include <stdlib.h>
#include <string.h>

/* Beyond this, one block of a GPU's threads takes longer than another launch. */
enum { MOST_TINY_MULTIPLY_ADDS = 1 << 14 };

/* For each tensor of the range. */
typedef struct {
    bool is_member;
    uint32_t tree;
} Member;

typedef struct {
    Builder *builder;
    int32_t first, end;
    Member *member;
    uint32_t tree_count, step_count;
    size_t offset_count, digit_count;
    double multiply_adds;
} Forest;

static bool is_ready_and_tiny(const Builder *builder, int32_t tensor) {
    return builder->made[tensor] && array_is_tiny(&builder->array[tensor]);
}

static bool belongs(const Builder *builder, int32_t tensor) {
    const Vertex *vertex = &builder->tree->vertex[tensor];
    XEinsumStep step = tree_step(builder->tree, tensor);
    return !builder->made[tensor] && vertex->varies == (builder->phase == EACH_SLICE) &&
           vertex->elements <= (double)builder->most_tiny &&
           vertex->multiply_adds <= MOST_TINY_MULTIPLY_ADDS && is_ready_and_tiny(builder, step.left) &&
           is_ready_and_tiny(builder, step.right);
}

static XStatus choose_members(Forest *forest) {
    Builder *builder = forest->builder;
    for (int32_t tensor = forest->first; tensor < forest->end; tensor++) {
        if (!belongs(builder, tensor))
            continue;
        TRY(array_new(builder, best_order(builder->tree, tensor), &builder->array[tensor]));
        builder->made[tensor] = forest->member[tensor - forest->first].is_member = true;
        const Vertex *vertex = &builder->tree->vertex[tensor];
        XEinsumStep step = tree_step(builder->tree, tensor);
        forest->step_count++;
        forest->multiply_adds += vertex->multiply_adds;
        forest->offset_count += (size_t)(vertex->elements + vertex->multiply_adds / vertex->elements);
        forest->digit_count +=
            builder->array[step.left].address.digit_count + builder->array[step.right].address.digit_count;
    }
    return XM_OK;
}

static Member *member_at(const Forest *forest, int32_t tensor) {
    bool is_within = tensor >= forest->first && tensor < forest->end;
    Member *member = is_within ? &forest->member[tensor - forest->first] : NULL;
    return member && member->is_member ? member : NULL;
}

static void number_trees(Forest *forest) {
    for (int32_t tensor = forest->end - 1; tensor >= forest->first; tensor--) {
        Member *member = member_at(forest, tensor);
        const Member *parent = member_at(forest, forest->builder->tree->vertex[tensor].parent);
        if (member)
            member->tree = parent ? parent->tree : forest->tree_count++;
    }
}

/* Its parts are written from `next` on. */
typedef struct {
    char *start;
    uint32_t next;
} Writer;

static TinyFactor write_factor(const Builder *builder, Address address, Writer *writer) {
    TinyFactor factor = {(uint32_t)address.offset, writer->next, address.digit_count};
    const SliceDigit *digits = builder->routine->digits.at;
    for (uint32_t i = 0; i < address.digit_count; i++, writer->next += sizeof *digits)
        memcpy(writer->start + writer->next, &digits[address.first_digit + i], sizeof *digits);
    return factor;
}

static uint32_t write_offsets(const Modes *modes, const Array *a, const Array *b, Writer *writer) {
    Modes in_a = modes_within(modes, &a->modes);
    Modes in_b = modes_within(modes, &b->modes);
    modes_tabulate(&in_a, &in_b, (OffsetPair *)(writer->start + writer->next));
    uint32_t count = (uint32_t)modes_elements(modes);
    writer->next += count * (uint32_t)sizeof(OffsetPair);
    return count;
}

static void write_step(const Builder *builder, int32_t tensor, TinyStep *step, Writer *writer) {
    const Array *result = &builder->array[tensor];
    const Array *a = &builder->array[tree_step(builder->tree, tensor).left];
    const Array *b = &builder->array[tree_step(builder->tree, tensor).right];
    Modes summed = modes_not_in(&a->modes, &builder->tree->vertex[tensor]);
    step->a = write_factor(builder, a->address, writer);
    step->b = write_factor(builder, b->address, writer);
    step->result = (uint32_t)result->address.offset;
    step->offsets = writer->next;
    step->elements = write_offsets(&result->modes, a, b, writer);
    step->terms = write_offsets(&summed, a, b, writer);
}

static void write_table(const Forest *forest, char *table) {
    TinyTree *trees = (TinyTree *)table;
    for (int32_t tensor = forest->first; tensor < forest->end; tensor++)
        if (member_at(forest, tensor))
            trees[member_at(forest, tensor)->tree].step_count++;
    Writer writer = {table, forest->tree_count * (uint32_t)sizeof *trees};
    for (TinyTree *tree = trees; tree < trees + forest->tree_count; tree++) {
        tree->steps = writer.next;
        writer.next += tree->step_count * (uint32_t)sizeof(TinyStep);
        tree->step_count = 0;
    }
    for (int32_t tensor = forest->first; tensor < forest->end; tensor++) {
        if (!member_at(forest, tensor))
            continue;
        TinyTree *tree = &trees[member_at(forest, tensor)->tree];
        write_step(forest->builder, tensor, (TinyStep *)(table + tree->steps) + tree->step_count++, &writer);
    }
}

static XStatus plant(Forest *forest) {
    Builder *builder = forest->builder;
    TRY(choose_members(forest));
    if (forest->step_count == 0)
        return XM_OK;
    number_trees(forest);
    TRY(emit(builder,
             (Instruction){DO_FOREST, .pieces = forest->tree_count, .multiply_adds = forest->multiply_adds}));
    TRY(emit_flat(builder, (Address){IN_BLOCK, NO_EXTENT}, builder->tiny_end));
    char *table = emit_table(
        builder, forest->tree_count * sizeof(TinyTree) + forest->step_count * sizeof(TinyStep) +
                     forest->digit_count * sizeof(SliceDigit) + forest->offset_count * sizeof(OffsetPair));
    if (!table)
        return XM_ERR_NO_MEMORY;
    write_table(forest, table);
    return builder->rescales ? emit_flat(builder, (Address){IN_EXPONENTS}, 1) : XM_OK;
}

XStatus emit_forest(Builder *builder, int32_t first, int32_t end) {
    Forest forest = {builder, first, end, calloc((size_t)(end - first) + 1, sizeof(Member))};
    XStatus status = forest.member ? plant(&forest) : fail_records();
    free(forest.member);
    return status;
}
