/* Actions that compute, into new tensors and in place. */
#include <stdlib.h>
#include <string.h>

#include "test/soak/actor.h"

/* A GPU's kernels for sparse tensors and for sums take workspace, which the smallest pools may not have. */
static void excuse_workspace(const View *view) {
    if (view->item->home->limit > 0)
        calls_excuse(XM_ERR_NO_MEMORY);
}

static bool take_result(Actor *actor, const View *first, XTensor *result, uint8_t *values) {
    return actor_take(actor, item_new(first->item->home, result, first->dim, values));
}

/* a * a_factor + b * b_factor, for free(). */
static uint8_t *combined(const View *a, uint8_t a_factor, const View *b, uint8_t b_factor) {
    uint8_t *values = view_values(a);
    uint8_t *others = view_values(b);
    for (size_t i = 0, count = view_bytes(a); i < count; i++)
        values[i] = (uint8_t)(values[i] * a_factor + others[i] * b_factor);
    free(others);
    return values;
}

static uint8_t *affine(const View *view, uint8_t factor, uint8_t shift) {
    uint8_t *values = view_values(view);
    for (size_t i = 0, count = view_bytes(view); i < count; i++)
        values[i] = (uint8_t)(values[i] * factor + shift);
    return values;
}

/* An odd factor loses no bit, so a wrong byte stays wrong. */
static uint8_t any_factor(void) {
    return (uint8_t)(random_bits() | 1);
}

/* Cuts a dense view and another on its device to one shape. */
static bool find_operands(const Actor *actor, const View *first, View *a, View *b) {
    for (int tries = 0; tries < 6 && !first->item->sparse; tries++) {
        const View *second = any_source(actor);
        size_t dim[2] = {min_size(first->dim[0], second->dim[0]), min_size(first->dim[1], second->dim[1])};
        if (xm_dev_id(second->tensor) != xm_dev_id(first->tensor) ||
            (second->item->sparse && dim[0] * dim[1] != view_bytes(second)))
            continue;
        if (second->item->sparse) {
            excuse_workspace(first);
            excuse_workspace(second);
        }
        *a = view_cut(first, dim);
        *b = view_cut(second, dim);
        return a->tensor && b->tensor;
    }
    return false;
}

ACTION(subtract, 40) {
    View a;
    View b;
    return find_operands(actor, any_source(actor), &a, &b) &&
           take_result(actor, &a, MADE(xm_subtract(a.tensor, b.tensor)), combined(&a, 1, &b, UINT8_MAX));
}

/* The operands may overlap. */
ACTION(add_in_place, 60) {
    View a;
    View b;
    if (!find_operands(actor, any_target(actor), &a, &b) || view_repeats(&a))
        return false;
    uint8_t factor = any_factor();
    uint8_t *values = combined(&a, 1, &b, factor);
    return view_note_write(&a, values, STATUS_OF(xm_add_scaled_into(a.tensor, a.tensor, b.tensor, factor)));
}

ACTION(map, 30) {
    const View *view = any_source(actor);
    if (view->item->sparse)
        excuse_workspace(view);
    uint8_t factor = any_factor();
    uint8_t shift = (uint8_t)random_bits();
    return take_result(actor, view, MADE(xm_affine(view->tensor, factor, shift)),
                       affine(view, factor, shift));
}

ACTION(scale_in_place, 50) {
    const View *view = any_target(actor);
    if (view_repeats(view))
        return false;
    uint8_t factor = any_factor();
    uint8_t *values = affine(view, factor, 0);
    return view_note_write(view, values, STATUS_OF(xm_scale_into(view->tensor, view->tensor, factor)));
}

ACTION(fill, 10) {
    const View *view = any_target(actor);
    if (view->item->sparse || view_repeats(view))
        return false;
    uint8_t value = (uint8_t)random_bits();
    uint8_t *values = memset(uncounted_alloc(view_bytes(view)), value, view_bytes(view));
    return view_note_write(view, values, STATUS_OF(xm_fill(view->tensor, value)));
}

ACTION(sum, 10) {
    const View *view = any_source(actor);
    if (view->item->sparse)
        return false;
    excuse_workspace(view);
    XTensor *result = MADE(xm_sum(view->tensor, XM_ALL_AXES));
    uint64_t total = 0;
    if (!result || !DONE(xm_read(result, &total, sizeof total)))
        return false;
    uint8_t *values = view_values(view);
    for (size_t i = 0, count = view_bytes(view); i < count; i++)
        total -= values[i];
    free(values);
    CHECK_EQUAL(total, 0);
    return true;
}

ACTION(make_it_dense, 30) {
    const View *view = any_view(actor);
    if (!view->item->sparse)
        return false;
    excuse_workspace(view);
    return take_result(actor, view, MADE(xm_to_dense(view->tensor)), view_values(view));
}

ACTION(make_it_sparse, 10) {
    const View *view = any_source(actor);
    if (view->item->sparse || sparse_room(view_bytes(view)) > min_size(view->item->home->largest, 16 * KIB))
        return false;
    excuse_workspace(view);
    return take_result(actor, view, MADE(xm_to_sparse(view->tensor)), view_values(view));
}

ACTION(run_a_pass_of_the_loop, 7) {
    loop_pass(&actor->loop);
    return DONE(xm_pool_step(actor->loop.pool));
}
