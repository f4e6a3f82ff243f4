#include "footprint.h"

#include "common/fail.h"

/* All of these are multiples of the peak live bytes. */
static const double most_held = 1.08;
static const double tight_limit = 1.01;
static const double limits[] = {1.005, 1.01, 1.02, 1.05, 1.1, 1.2};

typedef struct {
    size_t peak_live, peak_reserved;
    size_t repeat_calls;
    double seconds;
} Unlimited;

static Unlimited play_twice(const Workload *workload, int dev_id) {
    Player player = workload_begin(workload, dev_id, 0);
    succeed(player_advance(&player, workload->trace.event_count));
    Unlimited result = {xm_pool_stat(player.pool, XM_PEAK_LIVE_BYTES),
                        xm_pool_stat(player.pool, XM_PEAK_RESERVED_BYTES), .seconds = player.seconds};

    size_t calls = xm_pool_stat(player.pool, XM_SYSTEM_CALLS);
    succeed(player_rewind(&player));
    succeed(player_advance(&player, workload->trace.event_count));
    result.repeat_calls = xm_pool_stat(player.pool, XM_SYSTEM_CALLS) - calls;
    workload_end(&player);
    return result;
}

/* The seconds that the trace takes under a limit, or 0 if it runs out of memory. */
static double play_under(const Workload *workload, int dev_id, double bytes) {
    size_t limit = (size_t)bytes;
    Player player = workload_begin(workload, dev_id, limit);
    XStatus status = player_advance(&player, workload->trace.event_count);
    if (status != XM_ERR_NO_MEMORY)
        succeed(status);
    if (xm_pool_stat(player.pool, XM_PEAK_RESERVED_BYTES) > limit)
        fail("%s: the pool held more than its limit of %zu bytes", workload->name, limit);
    double seconds = status == XM_OK ? player.seconds : 0;
    workload_end(&player);
    return seconds;
}

/* 0 if the trace finishes under none of the limits. */
static double smallest_limit(const Workload *workload, int dev_id, double peak_live, bool finishes_tight) {
    for (size_t i = 0; i < sizeof limits / sizeof *limits; i++)
        if (limits[i] == tight_limit ? finishes_tight
                                     : play_under(workload, dev_id, limits[i] * peak_live) > 0)
            return limits[i];
    return 0;
}

Table footprint_begin(void) {
    static const Column columns[] = {
        {"Trace", -19},  {"Allocator", -26}, {"Held", 5},     {"Repeat", 6}, {"ms", 7},
        {"Tight ms", 8}, {"Least", 5},       {"Verdict", -7}, {NULL},
    };
    printf(
        "\nHeld is peak reserved over peak live bytes without a limit (target: at most %.2f). Repeat counts "
        "the\n"
        "calls to the system when the trace is played again (target: none). The times are for one play with\n"
        "raw blocks from an empty pool: without a limit, and under a tight one of %.2f times the peak live\n"
        "bytes (target: it finishes). Least is the smallest limit under which it finishes, of",
        most_held, tight_limit);
    for (size_t i = 0; i < sizeof limits / sizeof *limits; i++)
        printf("%s%g", i == 0 ? "\n" : ", ", limits[i]);
    puts(".");
    return table_begin(columns);
}

double footprint_print(Table *table, const Workload *workload, int dev_id) {
    Unlimited unlimited = play_twice(workload, dev_id);
    double peak_live = (double)unlimited.peak_live;
    double held = (double)unlimited.peak_reserved / peak_live;
    double tight_seconds = play_under(workload, dev_id, tight_limit * peak_live);
    double smallest = smallest_limit(workload, dev_id, peak_live, tight_seconds > 0);

    table_cell(table, "%s", workload->name);
    table_cell(table, "xmem");
    table_cell(table, "%.3f", held);
    table_cell(table, "%zu", unlimited.repeat_calls);
    table_cell(table, "%.1f", unlimited.seconds * 1e3);
    table_cell(table, tight_seconds > 0 ? "%.1f" : "fails", tight_seconds * 1e3);
    table_cell(table, smallest > 0 ? "%g" : "none", smallest);
    table_cell(table, "%s", verdict(held <= most_held && unlimited.repeat_calls == 0 && tight_seconds > 0));
    return unlimited.seconds;
}

void footprint_print_peer(Table *table, const Workload *workload, const PeerFootprint *peer) {
    const char *cells[] = {workload->name,     peer->allocator,          peer->held, peer->repeat_calls,
                           peer->milliseconds, peer->tight_milliseconds, "-",        "-"};
    for (size_t i = 0; i < sizeof cells / sizeof *cells; i++)
        table_cell(table, "%s", cells[i]);
}
