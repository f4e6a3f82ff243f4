#include "device/deferred_error.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/error.h"
#include "device/pinned.h"

typedef struct {
    const Device *gpu;
    ErrorRecord *_Atomic pinned; /* it lasts as long as the process */
    ErrorRecord forwarded;
} Mailbox;

static Mailbox mailboxes[MAX_GPUS];
static _Atomic uint32_t opened;                          /* a bit for each mailbox that has its GPU */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for opening and for emptying */

_Static_assert(MAX_GPUS <= 32, "each GPU needs a bit of `opened`");

static Mailbox *mailbox_of(const Device *gpu) {
    Mailbox *mailbox = &mailboxes[gpu->id];
    if (!(opened & 1U << gpu->id)) {
        pthread_mutex_lock(&lock);
        if (!mailbox->gpu)
            mailbox->gpu = gpu;
        opened |= 1U << gpu->id;
        pthread_mutex_unlock(&lock);
    }
    return mailbox;
}

ErrorRecord *deferred_error_record(const Device *gpu) {
    Mailbox *mailbox = mailbox_of(gpu);
    size_t bytes = device_host()->page;
    void *zeros = NULL;
    if (!mailbox->pinned && gpu->reaches_pinned && pinned_allocate(bytes, &zeros) == XM_OK &&
        !atomic_compare_exchange_strong(&mailbox->pinned, &(ErrorRecord *){NULL}, zeros))
        pinned_release(zeros, bytes);
    return mailbox->pinned;
}

void deferred_error_post(ErrorRecord *record, const DeferredError *error) {
    if (__sync_bool_compare_and_swap(&record->state, RECORD_EMPTY, RECORD_CLAIMED)) {
        record->error = *error;
        __atomic_store_n(&record->state, RECORD_FILLED, __ATOMIC_RELEASE);
    }
}

void deferred_error_forward(const Device *gpu, const DeferredError *error) {
    deferred_error_post(&mailbox_of(gpu)->forwarded, error);
}

XStatus deferred_error_fail(const DeferredError *error) {
    bool negative = error->is_signed && (int64_t)error->value < 0;
    return fail(XM_ERR_ARGUMENT, "the %s %" PRId64 " is %s%" PRIu64 ", outside the %" PRId64 " %s",
                error->rule->item, error->place, negative ? "-" : "", negative ? -error->value : error->value,
                error->bound, error->rule->range);
}

static bool is_filled(const ErrorRecord *record) {
    return record && __atomic_load_n(&record->state, __ATOMIC_ACQUIRE) == RECORD_FILLED;
}

/* The host's atomics are not atomic to a GPU, so it only ever writes to a record that no kernel may. */
static bool take(ErrorRecord *record, DeferredError *error) {
    if (!is_filled(record))
        return false;
    pthread_mutex_lock(&lock);
    bool taken = is_filled(record);
    if (taken) {
        *error = record->error;
        __atomic_store_n(&record->state, RECORD_EMPTY, __ATOMIC_RELEASE);
    }
    pthread_mutex_unlock(&lock);
    return taken;
}

/* A forked child may not even have the pinned page. */
static XStatus collect_from(Mailbox *mailbox) {
    DeferredError error;
    if (device_check_usable(mailbox->gpu) != XM_OK ||
        !(take(mailbox->pinned, &error) || take(&mailbox->forwarded, &error)))
        return XM_OK;
    (void)deferred_error_fail(&error);
    return fail(XM_ERR_ARGUMENT, "in an earlier %s on %s, %s", error.rule->call,
                device_name(mailbox->gpu).text, noted_cause()->text);
}

XStatus deferred_error_collect(const Device *device) {
    uint32_t wanted = device_is_host(device) ? UINT32_MAX : 1U << device->id;
    for (uint32_t left = opened & wanted; left != 0; left &= left - 1)
        TRY(collect_from(&mailboxes[__builtin_ctz(left)]));
    return XM_OK;
}
