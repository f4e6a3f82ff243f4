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

PORTABLE int64_t place_of_term(const int64_t *places, int64_t term) {
    return places ? places[term] : term;
}

/* Where `part` is a constant, several loads are under way together. */
PORTABLE double sum_of_run(XDType part, const char *values, int64_t stride, const int64_t *places,
                           int64_t begin, int64_t end) {
    double sum = -0.0; /* which changes no float */
#ifdef __CUDA_ARCH__
#pragma unroll 8
#endif
    for (int64_t term = begin; term < end; term++)
        sum += load_f64(part, values, place_of_term(places, term) * stride);
    return sum;
}

/* From a vector of values, which may be wider than the result's; their keys, sorted; and the places that
 * those came from, unless the values are in that order too. A run is summed in its order, floats in f64. */
COLLECT(collect_runs) {
    const Operand *result = &call->operand[1];
    const Operand *values = &call->operand[2];
    const Operand *keys = &call->operand[3];
    const int64_t *places = call->operand_count > 4 ? (const int64_t *)call->operand[4].data : NULL;
    int64_t key = result->keys[rank] = listed_key(keys, item);
    int64_t end = item + 1;
    if (end < marks->item_count && listed_key(keys, end) == key)
        end = search_near(rising_vector(keys), end + 1, key + 1);
    int64_t stride = values->layout.stride[0];
    if (places)
        prefetch_element(values->data, stride * form.bytes, places, item, marks->item_count);
    if (end == item + 1 && result->dtype == values->dtype) {
        copy_element(form, result->data, rank, values->data, place_of_term(places, item) * stride);
        return;
    }
    stride *= form.parts;
    for (int64_t part = 0; part < form.parts; part++) {
        const char *parts = values->data + part * (form.bytes / form.parts);
        int64_t at = rank * form.parts + part;
        if (scalar_is_float(form.part)) {
            store_f64(scalar_part(result->dtype & 0xffffU), result->data, at,
                      form.part == XM_F32 ? sum_of_run(XM_F32, parts, stride, places, item, end)
                                          : sum_of_run(form.part, parts, stride, places, item, end));
            continue;
        }
        uint64_t sum = 0;
        for (int64_t term = item; term < end; term++)
            sum += load_u64(form.part, parts, place_of_term(places, term) * stride);
        store_u64(form.part, result->data, at, sum);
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
