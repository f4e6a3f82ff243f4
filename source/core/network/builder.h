/* A routine under construction. */
#ifndef XMEM_CORE_NETWORK_BUILDER_H
#define XMEM_CORE_NETWORK_BUILDER_H

#include "core/network/modes.h"
#include "core/network/routine.h"

/* A tensor as the routine has it. Its modes are sorted. */
typedef struct {
    Address address;
    Modes modes;
} Array;

/* Tiny arrays lie at the block's start, and never share their places. Each other one has an extent. */
typedef struct {
    Routine *routine;
    const Tree *tree;
    const Device *device;
    size_t element_bytes;
    int64_t most_tiny, tiny_end; /* in elements */
    size_t most_table_bytes;     /* beyond which no chain begins */
    bool rescales;
    Phase phase;
    unsigned variant;
    Address *operands;   /* where each lies whole */
    Array *array;        /* of each vertex, */
    bool *made;          /* if it has one yet */
    int32_t *chain_from; /* of each vertex in a chain that is to come: its first */
    Array result;
    Vector extents;
} Builder;

/* Room for `count` more items of `bytes` each, zeroed. NULL with a cause. */
void *vector_grow(Vector *vector, size_t count, size_t bytes);

/* The order in which a step's result should lie: the labels that its next step needs are outermost, and the
 * later a label ends, the faster it runs. Then a BLAS takes the tensor as it is, and a chain finds its lanes
 * adjacent. */
Modes best_order(const Tree *tree, int32_t tensor);

/* Whether a step that can write in any order may write this tensor straight into the result. */
bool goes_to_result(const Builder *builder, int32_t tensor);

/* Packs the modes, and finds them a place in the block. */
XStatus array_new(Builder *builder, Modes modes, Array *array);

static inline bool array_is_tiny(const Array *array) {
    return array->address.store == IN_BLOCK && array->address.index == NO_EXTENT;
}

/* Adds an instruction, or to the last one an argument with an axis for each mode. */
XStatus emit(Builder *builder, Instruction instruction);
XStatus emit_argument(Builder *builder, Address address, const Modes *modes);

/* The same with one axis over so many elements. */
XStatus emit_flat(Builder *builder, Address address, int64_t elements);

/* Adds a zeroed table as an argument. It stays where it is until the next. */
void *emit_table(Builder *builder, size_t bytes);

/* An instruction whose arguments have the modes of `to`. The others repeat along those that they lack, and
 * `b` may be NULL. */
XStatus emit_elementwise(Builder *builder, Opcode opcode, const Array *to, const Array *a, const Array *b);

/* Replaces an array with its sum over the labels that the vertex lacks. */
XStatus emit_sums(Builder *builder, Array *array, const Vertex *kept);

/* Of an array without gaps, if the routine rescales. */
XStatus emit_rescaling(Builder *builder, const Array *array);

#endif
