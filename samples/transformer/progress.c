#include "progress.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "complain.h"

/* In these the kernels are loaded, and the pool grows, learns the order of uses, and sorts its blocks. */
enum { COLD_PASSES = 5 };

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static double counter(const XMem *pool, XMemStat which) {
    return (double)xm_pool_stat(pool, which);
}

static bool read_counters(const Tiers *tiers, Counters *counters) {
    const XMem *pool = tiers->pool;
    const XMem *last = tiers->host ? tiers->host : pool; /* in memory */
    XStatus status = xm_sync(xm_pool_dev_id(pool));
    *counters = (Counters){seconds_now(),
                           counter(pool, XM_SPILL_OUT_BYTES),
                           counter(pool, XM_SPILL_IN_BYTES),
                           counter(pool, XM_SPILL_MISSES),
                           counter(pool, XM_STALL_NANOSECONDS),
                           counter(last, XM_SPILL_OUT_BYTES),
                           counter(last, XM_SPILL_IN_BYTES)};
    return ok(status);
}

/* Nine digits tell any two floats apart. */
static bool print_loss(Progress *progress, int64_t number, const XTensor *tensor, int64_t tokens) {
    float loss = 0;
    if (!ok(xm_read(tensor, &loss, sizeof loss)))
        return false;
    printf("%s %" PRId64 "  loss %#.9g\n", progress->unit, number, loss);
    progress->nats += loss * (double)tokens;
    progress->tokens += (double)tokens;
    return isfinite(loss) || complain("the loss of %s %" PRId64 " is not finite", progress->unit, number);
}

bool progress_catch_up(Progress *progress) {
    int64_t first = progress->earlier + progress->passes - progress->unread_count + 1;
    bool fine = true;
    for (int i = 0; i < progress->unread_count; i++) {
        fine = fine && print_loss(progress, first + i, progress->unread[i].loss, progress->unread[i].tokens);
        xm_release(progress->unread[i].loss);
    }
    progress->unread_count = 0;
    progress->printed_at = seconds_now();
    fflush(stdout);
    return fine;
}

bool progress_add(Progress *progress, XTensor *loss, int64_t tokens) {
    if (!ok(xm_flush(&loss, 1, progress->host)))
        return false;
    progress->unread[progress->unread_count].loss = xm_detach(loss);
    progress->unread[progress->unread_count++].tokens = tokens;
    progress->passes++;
    bool is_due = progress->unread_count == MOST_UNREAD || seconds_now() - progress->printed_at >= 1;
    return (progress->passes != 1 || read_counters(progress->tiers, &progress->after_first)) &&
           (progress->passes != COLD_PASSES || read_counters(progress->tiers, &progress->when_warm)) &&
           (!is_due || progress_catch_up(progress));
}

static void print_bytes(const char *name, double bytes) {
    printf("  %-24s%15.0f bytes  %10.1f MiB\n", name, bytes, bytes / (1 << 20));
}

static void print_resident_peak(void) {
    FILE *status = fopen("/proc/self/status", "r");
    for (char line[256]; status && fgets(line, sizeof line, status);)
        if (strncmp(line, "VmHWM:", 6) == 0)
            print_bytes("peak resident", strtod(line + 6, NULL) * 1024);
    if (status)
        fclose(status);
}

static void print_memory(const Tiers *tiers) {
    print_bytes("peak live", counter(tiers->pool, XM_PEAK_LIVE_BYTES));
    print_bytes("peak reserved", counter(tiers->pool, XM_PEAK_RESERVED_BYTES));
    if (tiers->limit)
        print_bytes("limit", (double)tiers->limit);
    if (tiers->host_limit) {
        print_bytes("host's peak", counter(tiers->host, XM_PEAK_RESERVED_BYTES));
        print_bytes("host's limit", (double)tiers->host_limit);
    }
    if (tiers->disk)
        print_bytes("disk's peak", counter(tiers->disk, XM_PEAK_RESERVED_BYTES));
    print_resident_peak();
}

bool progress_sum_up(Progress *progress) {
    Counters now;
    if (!read_counters(progress->tiers, &now) || !progress_catch_up(progress))
        return false;
    printf("\nIn all:\n");
    print_memory(progress->tiers);
    if (progress->passes > 0)
        print_bytes("spilled after the first", now.bytes_out - progress->after_first.bytes_out);
    if (progress->tiers->disk) {
        print_bytes("disk's writes", now.disk_written);
        print_bytes("disk's reads", now.disk_read);
    }
    if (progress->passes <= COLD_PASSES)
        return true;

    const Counters *then = &progress->when_warm;
    double passes = (double)(progress->passes - COLD_PASSES);
    printf("A warm %s, as the mean of %.0f:\n", progress->unit, passes);
    printf("  %-24s%15.3f ms\n", "time", (now.seconds - then->seconds) * 1e3 / passes);
    printf("  %-24s%15.3f ms\n", "stalled",
           (now.stalled_nanoseconds - then->stalled_nanoseconds) / 1e6 / passes);
    print_bytes("spilled", (now.bytes_out - then->bytes_out) / passes);
    print_bytes("brought back", (now.bytes_in - then->bytes_in) / passes);
    if (progress->tiers->disk) {
        print_bytes("written to the disk", (now.disk_written - then->disk_written) / passes);
        print_bytes("read from the disk", (now.disk_read - then->disk_read) / passes);
    }
    printf("  %-24s%15.1f\n", "misses", (now.misses - then->misses) / passes);
    return true;
}
