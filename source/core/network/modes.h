/* Modes: a tensor's axes by their labels. A list has the one that runs fastest first. */
#ifndef XMEM_CORE_NETWORK_MODES_H
#define XMEM_CORE_NETWORK_MODES_H

#include "core/network/tree.h"

typedef struct {
    int32_t label;
    int64_t length, stride;
} Mode;

typedef struct {
    int count;
    Mode at[XM_MAX_RANK];
} Modes;

static inline void modes_add(Modes *modes, Mode mode) {
    modes->at[modes->count++] = mode;
}

void modes_append(Modes *modes, const Modes *more);
int64_t modes_elements(const Modes *modes);

/* From the first element to the last, both counted. */
int64_t modes_span(const Modes *modes);

/* NULL, or a stride of 0, for a label that the list lacks. */
const Mode *modes_find(const Modes *modes, int32_t label);
int64_t modes_stride(const Modes *modes, int32_t label);

/* Those whose labels the vertex has, or lacks. */
Modes modes_in(const Modes *modes, const Vertex *vertex);
Modes modes_not_in(const Modes *modes, const Vertex *vertex);

/* The same modes in the same order, with the strides that `tensor` has for their labels. */
Modes modes_within(const Modes *modes, const Modes *tensor);

/* By their strides. */
void modes_sort(Modes *modes);

/* Gives them strides without gaps, from `stride` up, and returns the next. */
int64_t modes_pack(Modes *modes, int64_t stride);

/* Whether each continues the one before it. */
bool modes_make_one_axis(const Modes *modes);

/* Where the index-th element lies, if the modes are counted through in their order. */
int64_t modes_offset(const Modes *modes, int64_t index);

/* Writes that for each element of two lists with the same lengths. */
void modes_tabulate(const Modes *a, const Modes *b, OffsetPair *table);

/* The least divisor of `number` that is at least `least`, or the number; and the greatest up to `most`, or 1.
 */
int64_t divisor_from(int64_t number, int64_t least);
int64_t divisor_up_to(int64_t number, int64_t most);

#endif
