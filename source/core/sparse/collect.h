/* The kernels that take a step for each marked item, given its rank among those. Operand 1 is the sparse
 * result. */
#ifndef XMEM_CORE_SPARSE_COLLECT_H
#define XMEM_CORE_SPARSE_COLLECT_H

#include "core/sparse/marks.h"

#define COLLECT(name)                                                                             \
    PORTABLE void name##_step(const KernelCall *call, __attribute__((unused)) const Marks *marks, \
                              ElementForm form, int64_t item, int64_t rank)

static inline ElementForm collected_form(const KernelCall *call) {
    return element_form(call->operand[2].dtype);
}

/* From the elements of a dense operand 2, or the entries of a sparse one. */
COLLECT(collect_entries) {
    const Operand *source = &call->operand[2];
    set_entry(&call->operand[1], rank, source->entries < 0 ? item : source->keys[item], form, source->data,
              item_offset(source, item));
}

/* From a vector of values, which may be wider than the result's; their keys, sorted; and the places that
 * those came from. A run is summed in its order, floats in f64. */
COLLECT(collect_runs) {
    const Operand *result = &call->operand[1];
    const Operand *values = &call->operand[2];
    const int64_t *places = (const int64_t *)call->operand[4].data;
    int64_t key = result->keys[rank] = sorted_key(&call->operand[3], item);
    int64_t end = item + 1;
    while (end < marks->item_count && sorted_key(&call->operand[3], end) == key)
        end++;
    int64_t stride = values->layout.stride[0];
    prefetch_element(values->data, stride * form.bytes, places, item, marks->item_count);
    if (end == item + 1 && result->dtype == values->dtype) {
        copy_element(form, result->data, rank, values->data, places[item] * stride);
        return;
    }
    for (int64_t part = 0; part < form.parts; part++) {
        double real = -0.0; /* which changes no float */
        uint64_t whole = 0;
        for (int64_t term = item; term < end; term++) {
            int64_t at = places[term] * stride * form.parts + part;
            if (scalar_is_float(form.part))
                real += load_f64(form.part, values->data, at);
            else
                whole += load_u64(form.part, values->data, at);
        }
        if (scalar_is_float(form.part))
            store_f64(scalar_part(result->dtype & 0xffffU), result->data, rank * form.parts + part, real);
        else
            store_u64(form.part, result->data, rank * form.parts + part, whole);
    }
}

/* From two sparse tensors with entries. The result gets only its keys. If two vectors follow, each gets the
 * values that one of the tensors has under those. */
COLLECT(collect_merged) {
    const Operand *a = &call->operand[2];
    const Operand *b = &call->operand[3];
    MergedWord word = marks->merged[(uint64_t)item / WORD_MARKS];
    unsigned bit = (uint64_t)item % WORD_MARKS;
    int64_t firsts = word.firsts_before + count_bits(word.from_first & ((UINT64_C(1) << bit) - 1));
    int64_t i = lesser(firsts, a->entries - 1);
    int64_t j = lesser(item - firsts, b->entries - 1);
    int64_t key_a = a->keys[i];
    int64_t key_b = b->keys[j];
    int64_t key = key_b ^ ((key_a ^ key_b) & -(int64_t)(word.from_first >> bit & 1));
    call->operand[1].keys[rank] = key;
    if (call->operand_count > 4) {
        copy_element_if(key == key_a, form, call->operand[4].data, rank, a->data, i);
        copy_element_if(key == key_b, form, call->operand[5].data, rank, b->data, j);
    }
}

#undef COLLECT

#endif
