#include "device/mistake.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/error.h"
#include "device/pinned.h"

typedef struct {
    const Device *gpu;
    MistakeRecord *_Atomic pinned; /* it lasts as long as the process */
    MistakeRecord forwarded;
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

MistakeRecord *mistake_record(const Device *gpu) {
    Mailbox *mailbox = mailbox_of(gpu);
    size_t bytes = device_host()->page;
    void *zeros = NULL;
    if (!mailbox->pinned && gpu->reaches_pinned && pinned_allocate(bytes, &zeros) == XM_OK &&
        !atomic_compare_exchange_strong(&mailbox->pinned, &(MistakeRecord *){NULL}, zeros))
        pinned_release(zeros, bytes);
    return mailbox->pinned;
}

void mistake_leave(MistakeRecord *record, const Mistake *mistake) {
    if (__sync_bool_compare_and_swap(&record->state, RECORD_EMPTY, RECORD_CLAIMED)) {
        record->mistake = *mistake;
        __atomic_store_n(&record->state, RECORD_FILLED, __ATOMIC_RELEASE);
    }
}

void mistake_forward(const Device *gpu, const Mistake *mistake) {
    mistake_leave(&mailbox_of(gpu)->forwarded, mistake);
}

XStatus mistake_fail(const Mistake *mistake) {
    bool negative = mistake->is_signed && (int64_t)mistake->value < 0;
    return fail(XM_ERR_ARGUMENT, "the %s %" PRId64 " is %s%" PRIu64 ", outside the %" PRId64 " %s",
                mistake->rule->item, mistake->place, negative ? "-" : "",
                negative ? -mistake->value : mistake->value, mistake->bound, mistake->rule->range);
}

static bool is_filled(const MistakeRecord *record) {
    return record && __atomic_load_n(&record->state, __ATOMIC_ACQUIRE) == RECORD_FILLED;
}

/* The host's atomics are not atomic to a GPU, so it only ever writes to a record that no kernel may. */
static bool take(MistakeRecord *record, Mistake *mistake) {
    if (!is_filled(record))
        return false;
    pthread_mutex_lock(&lock);
    bool taken = is_filled(record);
    if (taken) {
        *mistake = record->mistake;
        __atomic_store_n(&record->state, RECORD_EMPTY, __ATOMIC_RELEASE);
    }
    pthread_mutex_unlock(&lock);
    return taken;
}

/* A forked child may not even have the pinned page. */
static XStatus collect_from(Mailbox *mailbox) {
    Mistake mistake;
    if (device_check_usable(mailbox->gpu) != XM_OK ||
        !(take(mailbox->pinned, &mistake) || take(&mailbox->forwarded, &mistake)))
        return XM_OK;
    (void)mistake_fail(&mistake);
    return fail(XM_ERR_ARGUMENT, "in an earlier %s on %s, %s", mistake.rule->call,
                device_name(mailbox->gpu).text, noted_cause()->text);
}

XStatus mistake_collect(const Device *device) {
    uint32_t wanted = device_is_host(device) ? UINT32_MAX : 1U << device->id;
    for (uint32_t left = opened & wanted; left != 0; left &= left - 1)
        TRY(collect_from(&mailboxes[__builtin_ctz(left)]));
    return XM_OK;
}
