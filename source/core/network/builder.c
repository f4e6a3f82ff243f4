#include "core/network/builder.h"

#include <stdlib.h>
#include <string.h>

#include "core/network/extents.h"

enum { TINY_ALIGNMENT = 16, EXTENT_ALIGNMENT = 256, TABLE_ALIGNMENT = 16 };

/* A sum's partial results are at most this share of its terms, as reduce/stages.c cuts them. */
enum { TERMS_FOR_PARTIALS = 16 };

void *vector_grow(Vector *vector, size_t count, size_t bytes) {
    if (vector->count + count > vector->capacity) {
        size_t capacity = 2 * (vector->count + count);
        void *grown = realloc(vector->at, capacity * bytes);
        if (!grown) {
            (void)fail_records();
            return NULL;
        }
        vector->at = grown;
        vector->capacity = capacity;
    }
    char *added = (char *)vector->at + vector->count * bytes;
    vector->count += count;
    return memset(added, 0, count * bytes);
}

/* ---- arrays ---- */

Modes best_order(const Tree *tree, int32_t tensor) {
    const Vertex *vertex = &tree->vertex[tensor];
    Modes modes;
    modes.count = 0;
    for (int i = 0; i < vertex->rank; i++) {
        int32_t label = vertex->label[i];
        int64_t end = tree->label[label].end;
        bool is_batch = vertex->parent != NO_TENSOR && end != vertex->parent &&
                        vertex_has(&tree->vertex[vertex->sibling], label);
        int64_t rank = (is_batch ? 0 : -end * ((int64_t)INT32_MAX + 1)) + label;
        modes_add(&modes, (Mode){label, tree->label[label].length, rank});
    }
    modes_sort(&modes);
    modes_pack(&modes, 1);
    return modes;
}

bool goes_to_result(const Builder *builder, int32_t tensor) {
    const Routine *routine = builder->routine;
    return tensor == tree_root(builder->tree) && routine->summed_slices == 1 && !builder->rescales &&
           routine->dtype[IN_RESULT] == routine->dtype[IN_BLOCK] &&
           routine->elements[IN_RESULT] <= UINT32_MAX;
}

static int64_t aligned_elements(const Builder *builder, int64_t elements, size_t alignment) {
    return (int64_t)round_up((size_t)elements, alignment / builder->element_bytes);
}

XStatus array_new(Builder *builder, Modes modes, Array *array) {
    int64_t elements = modes_pack(&modes, 1);
    *array = (Array){{IN_BLOCK, NO_EXTENT}, modes};
    if (elements <= builder->most_tiny) {
        array->address.offset = builder->tiny_end;
        builder->tiny_end += aligned_elements(builder, elements, TINY_ALIGNMENT);
        return XM_OK;
    }
    array->address.index = (int32_t)builder->extents.count;
    Extent *extent = vector_grow(&builder->extents, 1, sizeof *extent);
    if (!extent)
        return XM_ERR_NO_MEMORY;
    size_t now = builder->routine->instructions.count;
    *extent = (Extent){now, now, aligned_elements(builder, elements, EXTENT_ALIGNMENT)};
    return XM_OK;
}

/* ---- instructions ---- */

XStatus emit(Builder *builder, Instruction instruction) {
    Instruction *added = vector_grow(&builder->routine->instructions, 1, sizeof *added);
    if (!added)
        return XM_ERR_NO_MEMORY;
    *added = instruction;
    added->first_argument = builder->routine->arguments.count;
    return XM_OK;
}

/* What slices share lasts to the end. */
static void prolong(const Builder *builder, Extent *extent) {
    const Routine *routine = builder->routine;
    bool is_shared = builder->phase != ONCE && extent->first < routine->phase_end[ONCE];
    extent->last = is_shared ? SIZE_MAX : routine->instructions.count - 1;
}

XStatus emit_argument(Builder *builder, Address address, const Modes *modes) {
    Routine *routine = builder->routine;
    Argument *argument = vector_grow(&routine->arguments, 1, sizeof *argument);
    if (!argument)
        return XM_ERR_NO_MEMORY;
    argument->address = address;
    for (int i = modes->count - 1; i >= 0; i--) {
        argument->stride[argument->shape.rank] = modes->at[i].stride;
        argument->shape.dim[argument->shape.rank++] = modes->at[i].length;
    }
    ((Instruction *)routine->instructions.at)[routine->instructions.count - 1].argument_count++;
    if (address.store == IN_BLOCK && address.index != NO_EXTENT)
        prolong(builder, (Extent *)builder->extents.at + address.index);
    return XM_OK;
}

XStatus emit_flat(Builder *builder, Address address, int64_t elements) {
    return emit_argument(builder, address, &(Modes){1, {{.length = elements, .stride = 1}}});
}

void *emit_table(Builder *builder, size_t bytes) {
    Vector *tables = &builder->routine->tables;
    TRY_OR_NULL(emit_flat(builder, (Address){IN_TABLES, .offset = (int64_t)tables->count}, (int64_t)bytes));
    return vector_grow(tables, round_up(bytes, TABLE_ALIGNMENT), 1);
}

XStatus emit_elementwise(Builder *builder, Opcode opcode, const Array *to, const Array *a, const Array *b) {
    double multiply_adds = opcode == DO_MULTIPLY ? (double)modes_elements(&to->modes) : 0;
    TRY(emit(builder, (Instruction){opcode, .multiply_adds = multiply_adds}));
    const Array *arrays[] = {to, a, b};
    for (size_t i = 0; i < COUNT_OF(arrays) && arrays[i]; i++) {
        Modes modes = modes_within(&to->modes, &arrays[i]->modes);
        TRY(emit_argument(builder, arrays[i]->address, &modes));
    }
    return XM_OK;
}

/* Takes out the longest stretch of modes that the vertex lacks and that make one axis. Its length may be 1.
 */
static Mode cut_summed_axis(Modes *modes, const Vertex *kept) {
    Mode best = {.length = 1};
    int best_first = 0;
    int best_end = 0;
    for (int first = 0; first < modes->count; first++) {
        Mode axis = {.length = 1, .stride = modes->at[first].stride};
        int end = first;
        while (end < modes->count && !vertex_has(kept, modes->at[end].label) &&
               modes->at[end].stride == axis.stride * axis.length)
            axis.length *= modes->at[end++].length;
        if (axis.length > best.length) {
            best = axis;
            best_first = first;
            best_end = end;
        }
    }
    memmove(modes->at + best_first, modes->at + best_end, (size_t)(modes->count - best_end) * sizeof best);
    modes->count -= best_end - best_first;
    return best;
}

XStatus emit_sums(Builder *builder, Array *array, const Vertex *kept) {
    while (array->modes.count > kept->rank) {
        Array terms = *array;
        Mode axis = cut_summed_axis(&terms.modes, kept);
        TRY(array_new(builder, terms.modes, array));
        modes_add(&terms.modes, axis);
        TRY(emit(builder, (Instruction){DO_SUM}));
        TRY(emit_argument(builder, array->address, &array->modes));
        TRY(emit_argument(builder, terms.address, &terms.modes));
        size_t spare = (size_t)modes_elements(&terms.modes) * builder->element_bytes / TERMS_FOR_PARTIALS;
        builder->routine->spare_bytes = max_size(builder->routine->spare_bytes, spare);
    }
    return XM_OK;
}

XStatus emit_rescaling(Builder *builder, const Array *array) {
    if (!builder->rescales)
        return XM_OK;
    int64_t *slots = &builder->routine->elements[IN_EXPONENTS];
    TRY(emit(builder, (Instruction){DO_RESCALE, .pieces = (size_t)(*slots)++}));
    TRY(emit_flat(builder, array->address, modes_elements(&array->modes)));
    return emit_flat(builder, (Address){IN_EXPONENTS}, *slots);
}
