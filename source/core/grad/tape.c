/* Beginning a tape with its sources, and ending it. */
#include "core/grad/tape.h"

#include <stdlib.h>

#include "base/thread.h"
#include "core/grad/dropped.h"
#include "flush/flush.h"
#include "tensor/acquire.h"
#include "tensor/element.h"
#include "tensor/scalar.h"

/* Code that cleans up may end it again before it reads why the backward pass failed, so that cause stands. */
static _Thread_local const XTape *ended_by_failure;

static XStatus check_source(const XTensor *source, size_t place) {
    if (!scalar_is_float(dtype_scalar(source->dtype)))
        return fail(XM_ERR_UNSUPPORTED, "source %zu, %s, does not hold real floats", place,
                    tensor_text(source).text);
    if (tensor_count(source) > 0 && tensor_repeats(source))
        return fail(XM_ERR_ARGUMENT, "source %zu, %s, repeats elements: list the tensor that was expanded",
                    place, tensor_text(source).text);
    return XM_OK;
}

/* A source that lies in a pack which is a source too belongs to the pack's value. */
static XStatus add_source(XTape *tape, Source *source, const ValueTable *listed) {
    const XTensor *tensor = source->tensor;
    source->owner = tensor->storage;
    for (Storage *storage = tensor->storage->parent; storage; storage = storage->parent)
        if (table_find(listed, storage))
            source->owner = storage;
    Value *value = table_find(&tape->table, source->owner);
    if (!value && !(value = value_new(tape, "xm_tape_begin", tensor, source->owner, 0, 0)))
        return XM_ERR_NO_MEMORY;
    value->covers_members = true;
    value->needed_until = SIZE_MAX;
    source->value = value;
    value->sources = source;
    return table_set(&tape->table, source->owner, value);
}

static XStatus add_sources(XTape *tape, XTensor *const *sources, ValueTable *listed) {
    static Value any;
    size_t count = tape->source_count;
    TRY(view_index_init(&tape->source_index, count));
    for (size_t i = 0; i < count; i++)
        TRY(table_set(listed, sources[i]->storage, &any));
    for (size_t i = 0; i < count; i++) {
        if (!(tape->sources[i].tensor = same_view(sources[i])))
            return XM_ERR_NO_MEMORY;
        TRY(add_source(tape, &tape->sources[i], listed));
    }
    tape_index_sources(tape);
    return XM_OK;
}

static void free_tape(XTape *tape) {
    recomputations_free(tape);
    while (tape->newest) {
        Value *value = tape->newest;
        tape->newest = value->older;
        value_clear(value);
        free(value);
    }
    for (size_t i = 0; i < tape->source_count; i++) {
        xm_release(tape->sources[i].tensor);
        xm_release(tape->sources[i].gradient);
    }
    view_index_free(&tape->source_index);
    free(tape->table.slots);
    free(tape);
}

static void end_own_tape(void *unused) {
    (void)unused;
    XTape *tape = own_tape;
    own_tape = NULL;
    tape_hook = NULL;
    acquire_watcher = NULL;
    if (tape)
        free_tape(tape);
}

static XStatus begin(XTensor *const *sources, size_t count) {
    static ExitHook exit_hook = {end_own_tape, PTHREAD_ONCE_INIT};
    static _Atomic uintptr_t last_serial;
    if (own_tape)
        return fail(XM_ERR_IN_USE, "this thread has a tape open: end it with xm_backward or xm_tape_end");
    for (size_t i = 0; i < count; i++)
        TRY(check_source(sources[i], i));
    XTape *tape = at_thread_exit(&exit_hook) ? calloc(1, sizeof *tape + count * sizeof(Source)) : NULL;
    if (!tape)
        return fail_records();
    tape->serial = ++last_serial;
    tape->source_count = count;
    ValueTable listed = {0};
    XStatus status = add_sources(tape, sources, &listed);
    free(listed.slots);
    if (status != XM_OK) {
        free_tape(tape);
        return status;
    }
    own_tape = tape;
    recording_begin();
    return XM_OK;
}

XTape *xm_tape_begin(XTensor *const *sources, size_t count) {
    TRY_OR_NULL(CHECK_LIST(sources, count));
    TRY_OR_NULL(REPORT(begin(sources, count)));
    return (XTape *)own_tape->serial; // NOLINT(performance-no-int-to-ptr): it is never followed
}

static bool is_own(const XTape *handle) {
    return own_tape && own_tape->serial == (uintptr_t)handle;
}

static bool is_busy(void) {
    return own_tape->is_busy || own_tape->running;
}

XStatus tape_check_handle(const XTape *handle) {
    if (!is_own(handle))
        return fail(XM_ERR_ARGUMENT, "the tape has ended, or is another thread's");
    return is_busy() ? fail(XM_ERR_IN_USE, "a function that the library has called cannot end the tape")
                     : XM_OK;
}

static XStatus ask_for_sparse(const XTape *handle, size_t source) {
    if (!is_own(handle))
        return tape_check_handle(handle);
    if (source >= own_tape->source_count)
        return fail(XM_ERR_ARGUMENT, "there is no source %zu among the tape's %zu", source,
                    own_tape->source_count);
    source_want_sparse(&own_tape->sources[source]);
    return XM_OK;
}

XStatus xm_tape_sparse_gradient(XTape *tape, size_t source) {
    return tape ? REPORT(ask_for_sparse(tape, source)) : MISSING();
}

void tape_end_after(const XTape *handle, XStatus status) {
    if (!is_own(handle) || is_busy())
        return;
    ended_by_failure = status == XM_OK ? NULL : handle;
    end_own_tape(NULL);
}

void xm_tape_end(XTape *tape) {
    if (tape && tape != ended_by_failure && REPORT(tape_check_handle(tape)) == XM_OK)
        end_own_tape(NULL);
}

XTensor *xm_stop_gradient(const XTensor *tensor) {
    if (!LIVE(tensor))
        return MISSING_RESULT();
    if (own_tape && own_tape->running)
        recomputation_reads(own_tape, tensor);
    return DELIVER(tensor_clone(tensor));
}
