/* The pools that threads name for their results. */
#include "base/lock_order.h"
#include "base/thread.h"
#include "pool/defaults.h"

static _Thread_local XMem *named[MAX_DEVICES];

XMem *pool_for_results(const Device *device) {
    return named[device_index(device)];
}

static void name(size_t device, XMem *pool) {
    if (pool)
        pool->result_threads++;
    if (named[device])
        named[device]->result_threads--;
    named[device] = pool;
}

static void forget_all(void *unused) {
    (void)unused;
    for (size_t device = 0; device < MAX_DEVICES; device++)
        name(device, NULL);
}

static ExitHook exit_hook = {forget_all, PTHREAD_ONCE_INIT};

static void count_this_thread_alone(XMem *pool, void *unused) {
    (void)unused;
    pool->result_threads = pool_for_results(pool_device(pool)) == pool;
}

static void forget_other_threads(void) {
    registry_visit(count_this_thread_alone, NULL);
}

/* It has no lock, and needs only that those of the pools are open again. */
AT_FORK(LOCK_RANKS, NULL, NULL, forget_other_threads)

XStatus xm_pool_set_results(XMem *pool) {
    if (!pool)
        return MISSING();
    TRY(REPORT(pool_check_addressable(pool)));
    if (!at_thread_exit(&exit_hook))
        return REPORT(fail_records());
    name(device_index(pool_device(pool)), pool);
    return XM_OK;
}

XStatus xm_pool_reset_results(int dev_id) {
    const Device *device = device_find(dev_id);
    if (!device)
        return REPORT(XM_ERR_DEVICE);
    name(device_index(device), NULL);
    return XM_OK;
}
