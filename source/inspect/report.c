/* A pool as text for people, on request and at exit. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/environment.h"
#include "inspect/snapshot.h"
#include "tensor/element.h"
#include "tensor/layout.h"
#include "xmem/inspect.h"

typedef struct {
    char text[24];
} SizeText;

/* "256 B", "1.5 MiB". */
static SizeText size_text(size_t bytes) {
    SizeText size;
    unsigned power = bytes < KIB ? 0 : floor_log2(bytes) / 10;
    if (power == 0)
        snprintf(size.text, sizeof size.text, "%zu B", bytes);
    else
        snprintf(size.text, sizeof size.text, "%.1f %ciB", (double)bytes / (double)((size_t)1 << 10 * power),
                 "KMGTPE"[power - 1]);
    return size;
}

static void put_counters(const Snapshot *snapshot, FILE *file) {
    const XMem *pool = snapshot->pool;
    const size_t *counters = snapshot->counters;
    size_t limit = pool_options(pool)->limit;
    fprintf(file, "xmem pool on %s: %s, step %s, limit %s\n", device_name(pool_device(pool)).text,
            arena_kind_name(pool->arena), size_text(pool->traits.step).text,
            limit ? size_text(limit).text : "none");
    fprintf(file, "  live      %s in %zu block%s, peak %s\n", size_text(counters[XM_LIVE_BYTES]).text,
            counters[XM_LIVE_BLOCKS], counters[XM_LIVE_BLOCKS] == 1 ? "" : "s",
            size_text(counters[XM_PEAK_LIVE_BYTES]).text);
    fprintf(file, "  reserved  %s after %zu system call%s, peak %s\n",
            size_text(counters[XM_RESERVED_BYTES]).text, counters[XM_SYSTEM_CALLS],
            counters[XM_SYSTEM_CALLS] == 1 ? "" : "s", size_text(counters[XM_PEAK_RESERVED_BYTES]).text);
    const XMem *to = pool_options(pool)->spill_to;
    if (to)
        fprintf(file, "  spilled   %s to a pool on %s\n", size_text(counters[XM_SPILLED_BYTES]).text,
                device_name(pool_device(to)).text);
}

static void put_entry(const BlockEntry *entry, FILE *file) {
    fprintf(file, "  %10s at 0x%" PRIxPTR "  %s", size_text(entry->block.bytes).text,
            (uintptr_t)entry->block.address, entry->block.use == BLOCK_RAW ? "raw" : "tensor");
    if (entry->locks > 0)
        fputs(", locked", file);
    if (entry->sharers > 1)
        fprintf(file, ", shared by %" PRIu32, entry->sharers);
    for (const NamedData *data = entry->named; data; data = data->next)
        fprintf(file, "%s %s%s\"%s\" %s%s%s", data == entry->named ? ":" : ",",
                data->spilled ? "spilled " : "", data->mirror ? "mirror of " : "", data->name,
                data->sparse ? "sparse " : "", dtype_text(data->dtype).text,
                dims_text(data->shape.rank, data->shape.dim).text);
    fputc('\n', file);
}

static int largest_first(const void *left, const void *right) {
    const BlockReport *a = &((const BlockEntry *)left)->block;
    const BlockReport *b = &((const BlockEntry *)right)->block;
    return a->bytes != b->bytes ? compare_sizes(b->bytes, a->bytes)
                                : compare_sizes((uintptr_t)a->address, (uintptr_t)b->address);
}

static XStatus write_own_lines(Snapshot *snapshot, FILE *file) {
    put_counters(snapshot, file);
    qsort(snapshot->entries, snapshot->entry_count, sizeof *snapshot->entries, largest_first);
    for (size_t i = 0; i < snapshot->entry_count; i++)
        if (entry_is_live(&snapshot->entries[i]))
            put_entry(&snapshot->entries[i], file);
    return XM_OK;
}

static XStatus write_report(Snapshot *snapshot, FILE *file) {
    TRY(write_own_lines(snapshot, file));
    const XMemOptions *options = pool_options(snapshot->pool);
    const XAllocator *allocator = options->source ? options->source : options->placement;
    if (allocator && allocator->report)
        allocator->report(allocator->payload, file);
    return XM_OK;
}

XStatus xm_pool_report(XMem *pool, FILE *file) {
    return pool ? REPORT(snapshot_write(pool, write_report, file)) : MISSING();
}

/* ---- at exit ---- */

/* The user's allocator is not asked: its payload may have gone with main. */
static void report_if_alive(XMem *pool, void *file) {
    if (xm_pool_stat(pool, XM_LIVE_BLOCKS) == 0)
        return;
    fputs("XMEM_LEAKS: blocks are still alive at exit\n", file);
    if (snapshot_write(pool, write_own_lines, file) != XM_OK)
        fprintf(file, "  they cannot be listed: %s\n", noted_cause()->text);
}

/* A destructor runs after the program's atexit handlers, which may still release tensors. */
__attribute__((destructor)) static void report_leaks(void) {
    if (environment_asks_for("XMEM_LEAKS"))
        registry_visit(report_if_alive, stderr);
}
