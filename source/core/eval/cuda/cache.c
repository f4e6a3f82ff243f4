/* A list for each GPU, from the kernel that was taken last. A loop's few kernels are thus found at once.
 * Nothing is compiled, loaded or waited for under the lock, so two threads may compile one kernel; the later
 * keeps the other's.
 */
#include "core/eval/cuda/cache.h"

#include <stdlib.h>
#include <string.h>

#include "base/latch.h"
#include "core/eval/cuda/compile.h"
#include "device/cuda/cuda_driver.h"
#include "device/order.h"

typedef struct Entry {
    Kernel kernel; /* first, so that it leads here */
    struct Entry *next;
    atomic_int takers;
    CUmodule module;
    Form form;
    int step_count;
    Step steps[];
} Entry;

typedef struct {
    Latch latch;
    Entry *first;
    KernelCounts counts;
} Cache;

static Cache caches[MAX_GPUS];

/* ---- entries ---- */

static bool is_for(const Entry *entry, const Form *form, const Program *program) {
    if (entry->step_count != program->count || memcmp(&entry->form, form, sizeof *form) != 0)
        return false;
    for (int s = 0; s < program->count; s++)
        if (!steps_match(&entry->steps[s], &program->step[s]))
            return false;
    return true;
}

static void unload(Entry *entry) {
    if (entry->module)
        driver.cuModuleUnload(entry->module);
    free(entry);
}

static XStatus fill(Entry *entry, const Device *gpu, const Program *program) {
    int generation = 10 * driver_attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                     driver_attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    Compiled compiled;
    TRY(compile_kernel(&entry->form, program, generation, &compiled));
    CUmodule module = NULL;
    XStatus status =
        driver_check(driver.cuModuleLoadData(&module, compiled.image), "loading a formula's kernel");
    free(compiled.image);
    TRY(status);
    entry->module = module;
    entry->kernel.can_wait = compiled.generation >= 90;
    return driver_check(driver.cuModuleGetFunction(&entry->kernel.function, module, KERNEL_NAME),
                        "finding a formula's kernel");
}

static Entry *load(const Device *gpu, const Form *form, const Program *program) {
    size_t step_bytes = (size_t)program->count * sizeof(Step);
    Entry *entry = calloc(1, sizeof *entry + step_bytes);
    if (!entry) {
        (void)fail_records();
        return NULL;
    }
    entry->form = *form;
    entry->step_count = program->count;
    memcpy(entry->steps, program->step, step_bytes);
    if (fill(entry, gpu, program) == XM_OK)
        return entry;
    unload(entry);
    return NULL;
}

/* ---- the list ---- */

/* Takes the entry that is there, or else adds and takes `fresh`, which may be NULL. */
static Entry *take(Cache *cache, const Form *form, const Program *program, Entry *fresh) {
    latch_lock(&cache->latch);
    Entry **link = &cache->first;
    while (*link && !is_for(*link, form, program))
        link = &(*link)->next;
    Entry *entry = *link ? *link : fresh;
    if (*link)
        *link = entry->next;
    else
        cache->counts.kept += fresh != NULL;
    cache->counts.loaded += fresh != NULL;
    if (entry) {
        entry->next = cache->first;
        cache->first = entry;
        entry->takers++;
    }
    latch_unlock(&cache->latch);
    return entry;
}

/* If the list is full, unlinks those of its later half that nobody has. */
static Entry *cut_idle(Cache *cache) {
    Entry *idle = NULL;
    latch_lock(&cache->latch);
    Entry **link = &cache->first;
    for (size_t place = 0, count = cache->counts.kept; count >= KEPT_KERNELS && *link; place++) {
        Entry *entry = *link;
        if (place < KEPT_KERNELS / 2 || entry->takers > 0) {
            link = &entry->next;
            continue;
        }
        *link = entry->next;
        entry->next = idle;
        idle = entry;
        cache->counts.kept--;
    }
    latch_unlock(&cache->latch);
    return idle;
}

static void put_back(Cache *cache, Entry *entries) {
    latch_lock(&cache->latch);
    Entry **link = &cache->first;
    while (*link)
        link = &(*link)->next;
    for (*link = entries; entries; entries = entries->next)
        cache->counts.kept++;
    latch_unlock(&cache->latch);
}

/* Their launches may still be queued, on any stream. While a capture forbids the wait, they stay. */
static void make_room(Cache *cache, const Device *gpu) {
    Entry *idle = cut_idle(cache);
    if (idle && streams_sync(gpu) != XM_OK) {
        put_back(cache, idle);
        return;
    }
    for (Entry *entry; (entry = idle); unload(entry))
        idle = entry->next;
}

XStatus kernel_take(const Device *gpu, const Form *form, const Program *program, Kernel **kernel) {
    Cache *cache = &caches[gpu->ordinal];
    Entry *entry = take(cache, form, program, NULL);
    if (!entry) {
        make_room(cache, gpu);
        Entry *fresh = load(gpu, form, program);
        if (!fresh)
            return noted_cause()->status;
        if ((entry = take(cache, form, program, fresh)) != fresh)
            unload(fresh);
    }
    *kernel = &entry->kernel;
    return XM_OK;
}

void kernel_give_back(Kernel *kernel) {
    ((Entry *)kernel)->takers--;
}

KernelCounts kernel_counts(const Device *gpu) {
    Cache *cache = &caches[gpu->ordinal];
    latch_lock(&cache->latch);
    KernelCounts counts = cache->counts;
    latch_unlock(&cache->latch);
    return counts;
}
