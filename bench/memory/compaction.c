#include "compaction.h"

#include <stdlib.h>
#include <string.h>

#include "common/fail.h"
#include "common/pattern.h"
#include "common/table.h"
#include "common/timing.h"
#include "units.h"
#include "workload.h"

enum { KIB = 1 << 10, MIB = 1 << 20, LIVE_BYTES = 256 * MIB };

/* A pool in which a gap comes before each tensor. */
typedef struct {
    int dev_id;
    size_t tensor_bytes, gap_bytes;
    const List *whole; /* all tensors' bytes as one */
    void *values;      /* on the host, and as many */
    size_t moved_bytes;
} Layout;

typedef struct {
    XTensor *gap, *tensor;
    const void *address;
} Slot;

static const void *address_of(XTensor *tensor) {
    const void *address = made(xm_lock(tensor, XM_READ));
    succeed(xm_unlock(tensor));
    return address;
}

static char *values_of(const Layout *layout, size_t slot) {
    return (char *)layout->values + slot * layout->tensor_bytes;
}

static void lay_out(const Layout *layout, XMem *pool, Slot *slots, size_t count) {
    for (size_t i = 0; i < count; i++) {
        slots[i].gap = made(xm_zeros(pool, XM_U8, XM_SHAPE((int64_t)layout->gap_bytes)));
        slots[i].tensor =
            made(xm_from_host(pool, XM_U8, XM_SHAPE((int64_t)layout->tensor_bytes), values_of(layout, i)));
        slots[i].address = address_of(slots[i].tensor);
    }
    for (size_t i = 0; i < count; i++)
        xm_release(slots[i].gap);
}

/* Reads the tensors back and releases them. Returns the bytes of those that have moved. */
static size_t collect(const Layout *layout, Slot *slots, size_t count) {
    size_t moved = 0;
    memset(layout->values, 0, LIVE_BYTES);
    for (size_t i = 0; i < count; i++) {
        moved += address_of(slots[i].tensor) != slots[i].address ? layout->tensor_bytes : 0;
        succeed(xm_read(slots[i].tensor, values_of(layout, i), layout->tensor_bytes));
        xm_release(slots[i].tensor);
    }
    return moved;
}

static double sample_compaction(void *context) {
    Layout *layout = context;
    size_t count = LIVE_BYTES / layout->tensor_bytes;
    Slot *slots = new_array(count, sizeof *slots);
    XMem *pool = made(xm_pool_new(layout->dev_id, NULL));
    size_t version = pattern_next_version();
    pattern_write(layout->whole, &layout->values, version);
    lay_out(layout, pool, slots, count);
    succeed(xm_sync(layout->dev_id));

    double start = now();
    succeed(xm_pool_compact(pool));
    succeed(xm_sync(layout->dev_id));
    double seconds = now() - start;

    layout->moved_bytes = collect(layout, slots, count);
    pattern_check(layout->whole, &layout->values, version, "xm_pool_compact");
    if (layout->moved_bytes == 0)
        fail("xm_pool_compact moved none of %zu tensors", count);
    succeed(xm_pool_free(pool));
    free(slots);
    return seconds;
}

void compaction_print(int dev_id) {
    static const struct {
        int tensor_bytes, gap_bytes;
    } cases[] = {
        {64 * KIB, 256}, {64 * KIB, 64 * KIB}, {32 * MIB, 256}, {32 * MIB, MIB}, {32 * MIB, 32 * MIB}};
    static const Column columns[] = {{"Tensors", 10}, {"Gaps", 10},    {"MiB moved", 9},
                                     {"ms", 7},       {"ms a GiB", 8}, {NULL}};
    printf("\n`xm_pool_compact` on %d MiB of tensors with a gap before each, until the device is idle. Every "
           "byte\n"
           "is checked afterwards.\n",
           LIVE_BYTES / MIB);
    Table table = table_begin(columns);

    Entry entry;
    List whole = list_as_one_block(&(List){.name = "compaction", .bytes = LIVE_BYTES}, &entry);
    XMem *host = xm_pool(XM_CPU);
    void *values = made(xm_alloc(host, LIVE_BYTES));
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        Layout layout = {dev_id, (size_t)cases[i].tensor_bytes, (size_t)cases[i].gap_bytes, &whole, values};
        double milliseconds = 1e3 * median_seconds(sample_compaction, &layout, 0);
        table_cell(&table, "%s", size_label(layout.tensor_bytes).text);
        table_cell(&table, "%s", size_label(layout.gap_bytes).text);
        table_cell(&table, "%.0f", mebibytes(layout.moved_bytes));
        table_cell(&table, "%.2f", milliseconds);
        table_cell(&table, "%.2f", milliseconds * 1024 / mebibytes(layout.moved_bytes));
    }
    succeed(xm_free(host, values));
}
