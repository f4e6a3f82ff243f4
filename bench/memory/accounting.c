#include "accounting.h"

#include <math.h>
#include <unistd.h>

#include "common/fail.h"
#include "common/table.h"

static const double tolerance = 0.005; /* of the peak reserved bytes */

static void play_and_touch(Player *player) {
    const Trace *trace = player->trace;
    size_t page = (size_t)getpagesize();
    for (size_t i = 0; i < trace->block_count; i++) {
        succeed(player_advance(player, trace->blocks[i].allocated + 1));
        for (size_t at = 0; at < trace->blocks[i].bytes; at += page)
            ((volatile char *)player->addresses[i])[at] = 1;
    }
}

/* Prints the pool's counter and the gauge's rise since `start`, and returns whether they agree. */
static bool print_pair(Table *table, const XMem *pool, const Gauge *gauge, size_t start) {
    double counted = mebibytes(xm_pool_stat(pool, XM_RESERVED_BYTES));
    double gauged = mebibytes(gauge->used_bytes()) - mebibytes(start);
    table_cell(table, "%.1f", counted);
    table_cell(table, "%.1f", gauged);
    return fabs(counted - gauged) <= tolerance * mebibytes(xm_pool_stat(pool, XM_PEAK_RESERVED_BYTES));
}

static void print_row(Table *table, const Workload *workload, int dev_id, const Gauge *gauge) {
    table_cell(table, "%s", workload->name);
    size_t start = gauge->used_bytes();
    Player player = workload_begin(workload, dev_id, 0);
    if (dev_id == XM_CPU)
        play_and_touch(&player);
    succeed(player_advance(&player, workload->trace.event_count));
    bool agree = print_pair(table, player.pool, gauge, start);

    succeed(player_rewind(&player));
    succeed(xm_pool_trim(player.pool));
    agree &= print_pair(table, player.pool, gauge, start);
    table_cell(table, "%s", verdict(agree));
    workload_end(&player);
}

void accounting_print(const Workloads *workloads, int dev_id, const Gauge *gauge) {
    printf("\nThe pool's reserved MiB and the rise in %s, at the end of the trace and after freeing and\n"
           "trimming. They should agree within %.1f%% of the peak.\n",
           gauge->name, 100 * tolerance);
    static const Column columns[] = {{"Trace", -19}, {"Reserved", 8}, {"System", 8}, {"Trimmed", 7},
                                     {"System", 6},  {"Verdict", -7}, {NULL}};
    Table table = table_begin(columns);
    for (size_t i = 0; i < workloads->count; i++)
        print_row(&table, &workloads->items[i], dev_id, gauge);
}
