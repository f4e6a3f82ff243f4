#include "core/grad/handover.h"

#include <stdlib.h>

#include "core/check.h"
#include "core/grad/sparse_total.h"
#include "core/grad/total.h"
#include "core/map/map.h"
#include "core/sparse/choose.h"
#include "core/sparse/values.h"
#include "tensor/access.h"
#include "tensor/list.h"
#include "tensor/reserve.h"
#include "tensor/sparse.h"
#include "xmem/scope.h"

static XStatus check_gradient(const XTape *tape, const XTensor *gradient, const XTensor *source) {
    if (gradient->released)
        return fail_released(gradient);
    TRY(check_alike(gradient, source));
    if (!has_dims(gradient, source->rank, tensor_dims(source)))
        return fail_pair(XM_ERR_SHAPE, "the shapes differ", gradient, source);
    if (tape_meets_source(tape, gradient))
        return fail(XM_ERR_ARGUMENT, "%s overlaps a source", tensor_text(gradient).text);
    return tensor_check_writable(gradient);
}

/* Its new entries are worked out from those that it had before the pass, so it can take only one source's. */
static XStatus take_sparse_sum(XTape *tape, XTensor *const *gradients, size_t place) {
    for (size_t i = 0; i < place; i++)
        if (gradients[i] && gradients[i]->storage == gradients[place]->storage)
            return fail(XM_ERR_ARGUMENT, "gradients %zu and %zu are one sparse tensor", i, place);
    source_want_sparse(&tape->sources[place]);
    return XM_OK;
}

XStatus handover_check(const Handover *handover, XTape *tape) {
    XTensor *const *gradients = handover->gradients;
    if (handover->take)
        return XM_OK;
    if (!gradients && tape->source_count > 0)
        return fail(XM_ERR_ARGUMENT, "the list of gradients is NULL");
    for (size_t i = 0; i < tape->source_count; i++) {
        if (gradients[i] && check_gradient(tape, gradients[i], tape->sources[i].tensor) != XM_OK)
            return fail(noted_cause()->status, "in gradient %zu, %s", i, noted_cause()->text);
        if (gradients[i] && tensor_is_sparse(gradients[i]))
            TRY(take_sparse_sum(tape, gradients, i));
    }
    return XM_OK;
}

static XStatus view_gradient(Source *source) {
    Value *value = source->value;
    XMem *pool = result_pool(source->tensor);
    Layout layout;
    source_layout(source, &layout);
    if (source->wants_sparse && !value->total.tensor &&
        (!value->total.sparse || covers_value(&layout, value)))
        source->gradient = sparse_total_result(value, &layout, pool);
    else if (total_has_terms(&value->total) && tensor_count(source->tensor) > 0)
        source->gradient = total_view(value, &layout, pool);
    else
        return XM_OK;
    return source->gradient ? XM_OK : noted_cause()->status;
}

/* Makes the source's gradient a result like any other, which it mostly is already. */
static XStatus make_result(Source *source) {
    const XTensor *tensor = source->tensor;
    XTensor *view = source->gradient;
    XMem *pool = result_pool(tensor);
    if (view && tensor_is_sparse(view))
        return XM_OK;
    if (view && is_spare(view) && tensor_bytes(view) == view->storage->bytes && tensor_pool(view) == pool)
        return XM_OK;
    source->gradient = view ? tensor_copy(view, pool, tensor_new)
                            : tensor_zeros(pool, tensor->dtype, tensor->rank, tensor_dims(tensor));
    xm_release(view);
    return source->gradient ? XM_OK : noted_cause()->status;
}

/* ---- all at once: the caller's tensors change only after the last rule has run ---- */

static XStatus add_term(const void *unused, XTensor *const *sum_and_term, int64_t first) {
    (void)unused;
    (void)first;
    return map_into(sum_and_term[0], &(Map){FORMULA_ADD, {sum_and_term[0], sum_and_term[1]}});
}

/* `sums` has the caller's tensors that a term is added to, and NULL elsewhere. */
static XStatus add_terms(XTensor *const *sums, XTensor *const *terms, size_t count) {
    Reservation reservation = {count, {sums, terms}, .written = 1, .may_excerpt = true};
    TRY(reservation_begin(&reservation));
    XStatus status = XM_OK;
    for (size_t i = 0; i < count && status == XM_OK; i++) {
        if (!sums[i])
            continue;
        Use row[] = {{sums[i], XM_READ_WRITE}, {terms[i], XM_READ}};
        const Stage *stage = reservation_stage(&reservation, row, 2);
        status = stage ? excerpts_run(row, 2, stage, add_term, NULL)
                       : add_term(NULL, (XTensor *[]){sums[i], terms[i]}, 0);
    }
    reservation_end(&reservation);
    return status;
}

/* Replaces a source's gradient with the entries that the caller's sparse sum is to get. */
static XStatus prepare_sparse_sum(Source *source, const XTensor *sum) {
    const XTensor *given = source->gradient;
    XTensor *term =
        tensor_is_sparse(given) ? same_view(given) : sparse_where(given, given, result_pool(given));
    XTensor *total = term ? map_new(&(Map){FORMULA_ADD, {sum, term}}) : NULL;
    xm_release(source->gradient);
    source->gradient = total ? sparse_replacement(sum, total) : NULL;
    xm_release(total);
    xm_release(term);
    return source->gradient ? XM_OK : noted_cause()->status;
}

/* All memory is taken before the first of the caller's tensors is written. */
static XStatus finish_gradients(XTape *tape, XTensor *const *gradients) {
    size_t count = tape->source_count;
    for (size_t i = 0; i < count; i++) {
        if (!gradients[i])
            TRY(make_result(&tape->sources[i]));
        else if (tensor_is_sparse(gradients[i]) && tape->sources[i].gradient)
            TRY(prepare_sparse_sum(&tape->sources[i], gradients[i]));
    }
    XTensor **sums = list_new(2 * count);
    if (!sums)
        return XM_ERR_NO_MEMORY;
    XTensor **terms = sums + count;
    for (size_t i = 0; i < count; i++)
        if (gradients[i] && !tensor_is_sparse(gradients[i]) && (terms[i] = tape->sources[i].gradient))
            sums[i] = gradients[i];
    XStatus status = add_terms(sums, terms, count);
    free(sums);
    for (size_t i = 0; i < count && status == XM_OK; i++)
        if (gradients[i] && tensor_is_sparse(gradients[i]) && tape->sources[i].gradient)
            sparse_replace(gradients[i], tape->sources[i].gradient);
    return status;
}

static XStatus give_all(XTape *tape, XTensor **gradients) {
    Source *sources = tape->sources;
    for (size_t i = 0; i < tape->source_count; i++)
        TRY(view_gradient(&sources[i]));
    for (size_t i = 0; i < tape->source_count; i++)
        value_clear(sources[i].value);
    TRY(finish_gradients(tape, gradients));
    for (size_t i = 0; i < tape->source_count; i++) {
        if (gradients[i])
            xm_release(sources[i].gradient);
        else
            gradients[i] = tensor_deliver("xm_backward", sources[i].gradient);
        sources[i].gradient = NULL;
    }
    return XM_OK;
}

/* ---- each on its own ---- */

static int by_leaving(const void *a, const void *b) {
    const Source *first = *(Source *const *)a;
    const Source *second = *(Source *const *)b;
    if (first->value == second->value)
        return compare_sizes((uintptr_t)second, (uintptr_t)first);
    int order = compare_sizes(second->value->needed_until, first->value->needed_until);
    return order ? order : compare_sizes(second->value->number, first->value->number);
}

/* A source that nothing reads comes last. */
XStatus handover_begin(Handover *handover, XTape *tape) {
    if (!handover->take)
        return XM_OK;
    if (!(handover->queue = calloc(tape->source_count + 1, sizeof(Source *))))
        return fail_records();
    for (const Value *value = tape->newest; value; value = value->older) {
        for (const Input *input = value->input; input < value->input + value->node.input_count; input++)
            if (input->value && input->value->sources)
                value_need_until(input->value, value->needed_until);
        for (size_t i = 0; i < value->node.saved_count; i++)
            tape_need_until(tape, value->node.saved[i], value->number);
    }
    for (size_t i = 0; i < tape->source_count; i++)
        if ((handover->queue[i] = &tape->sources[i])->value->needed_until == SIZE_MAX)
            tape->sources[i].value->needed_until = 0;
    qsort(handover->queue, tape->source_count, sizeof(Source *), by_leaving);
    return XM_OK;
}

void handover_end(Handover *handover) {
    free(handover->queue);
}

static XStatus give(const Handover *handover, Source *source, size_t place) {
    TRY(make_result(source));
    uint64_t failures = published_count();
    XScope scope = xm_scope_begin();
    XTensor *gradient = DELIVER(source->gradient);
    source->gradient = NULL;
    XStatus status = handover->take(place, gradient, handover->context);
    xm_scope_end(scope);
    if (status == XM_OK)
        return XM_OK;
    status = fail_in_users_code(failures, status, "the function has failed");
    return fail(status, "in taking the gradient of source %zu, %s", place, noted_cause()->text);
}

/* Sources that share a value are neighbours in the queue, which ends with NULL. */
static XStatus give_those_of_a_value(Handover *handover, const XTape *tape) {
    Source **next = handover->queue + handover->taken;
    Value *value = (*next)->value;
    size_t count = 0;
    for (; next[count] && next[count]->value == value; count++)
        TRY(view_gradient(next[count]));
    value_clear(value);
    handover->taken += count;
    for (size_t i = 0; i < count; i++)
        TRY(give(handover, next[i], (size_t)(next[i] - tape->sources)));
    return XM_OK;
}

XStatus handover_reach(Handover *handover, XTape *tape, size_t number) {
    if (!handover->take)
        return number == 0 ? give_all(tape, handover->gradients) : XM_OK;
    for (const Source *next;
         (next = handover->queue[handover->taken]) && next->value->needed_until >= number;)
        TRY(give_those_of_a_value(handover, tape));
    return XM_OK;
}
