#include "records.h"

#include <malloc.h>
#include <stdlib.h>

#include "common/fail.h"
#include "common/table.h"

enum { TARGET_BYTES = 128, MANY_BLOCKS = 100000 };

static size_t malloc_bytes(void) {
    struct mallinfo2 info = mallinfo2();
    return info.uordblks + info.hblkhd;
}

static size_t larger(size_t a, size_t b) {
    return a > b ? a : b;
}

/* `before` and `empty` are malloc's bytes on either side of making the pool. */
static void print_row(Table *table, const char *name, size_t blocks, size_t before, size_t empty,
                      size_t peak) {
    double each = (double)(peak - empty) / (double)blocks;
    table_cell(table, "%s", name);
    table_cell(table, "%zu", empty - before);
    table_cell(table, "%zu", blocks);
    table_cell(table, "%.0f", each);
    table_cell(table, "%s", verdict(each < TARGET_BYTES));
}

/* Records are kept for reuse, so the most that they ever take is set against the most blocks ever live. */
static void measure_trace(Table *table, const Workload *workload) {
    size_t before = malloc_bytes();
    Player player = workload_begin(workload, XM_CPU, 0);
    size_t empty = malloc_bytes();
    size_t peak = empty;
    size_t blocks = 0;
    while (player.done < workload->trace.event_count) {
        succeed(player_advance(&player, player.done + 1));
        peak = larger(peak, malloc_bytes());
        blocks = larger(blocks, xm_pool_stat(player.pool, XM_LIVE_BLOCKS));
    }
    print_row(table, workload->name, blocks, before, empty, peak);
    workload_end(&player);
}

static void measure_many_blocks(Table *table) {
    void **blocks = new_array(MANY_BLOCKS, sizeof *blocks);
    size_t before = malloc_bytes();
    XMem *pool = made(xm_pool_new(XM_CPU, NULL));
    size_t empty = malloc_bytes();
    for (size_t i = 0; i < MANY_BLOCKS; i++)
        blocks[i] = made(xm_alloc(pool, 1024));
    print_row(table, "blocks of 1 KiB", MANY_BLOCKS, before, empty, malloc_bytes());

    for (size_t i = 0; i < MANY_BLOCKS; i++)
        succeed(xm_free(pool, blocks[i]));
    succeed(xm_pool_free(pool));
    free(blocks);
}

void records_print(const Workloads *workloads) {
    printf(
        "\nHost bytes in records, by `mallinfo2`: of the empty pool, and the most beyond that for each of "
        "the\n"
        "most blocks that are live at once (target: under %d). Free ranges have records too, which count.\n",
        TARGET_BYTES);
    static const Column columns[] = {{"Trace", -19}, {"Empty pool", 10}, {"Blocks", 6},
                                     {"A block", 7}, {"Verdict", -7},    {NULL}};
    Table table = table_begin(columns);
    for (size_t i = 0; i < workloads->count; i++)
        measure_trace(&table, &workloads->items[i]);
    measure_many_blocks(&table);
}
