/* What flushing costs beside time: host memory outside the pools, and the CPU that idle workers use. Each
 * list goes from pageable memory to the GPU and back, or without a GPU to a second host pool and back. Usage:
 * bench-overhead LIST... */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "common/fail.h"
#include "common/host.h"
#include "common/table.h"
#include "common/tensors.h"
#include "common/timing.h"

enum { ROUND_TRIPS = 3, SPIN_MS = 50, SLEEP_MS = 250 };

static const double mebibyte = 1 << 20;
static const double most_staging_mib = 128;
static const double most_sleeping_cpu_ms = SLEEP_MS / 100.0;

/* One of the kernel's figures for this process, such as "VmRSS:". */
static double process_mib(const char *key) {
    static const char path[] = "/proc/self/status";
    FILE *file = fopen(path, "r");
    if (!file)
        fail("%s: %s", path, strerror(errno));
    for (char line[256]; fgets(line, sizeof line, file);) {
        if (strncmp(line, key, strlen(key)) == 0) {
            fclose(file);
            return strtod(line + strlen(key), NULL) / 1024;
        }
    }
    fail("%s has no line for %s", path, key);
}

static double peak_host_mib(const XMem *pool) {
    return xm_pool_dev_id(pool) == XM_CPU ? (double)xm_pool_stat(pool, XM_PEAK_RESERVED_BYTES) / mebibyte : 0;
}

/* The CPU time of the whole process while this thread sleeps. */
static double cpu_ms_during(long sleep_ms) {
    double start = cpu_seconds();
    nanosleep(&(struct timespec){.tv_nsec = sleep_ms * 1000000}, NULL);
    return (cpu_seconds() - start) * 1e3;
}

static void make_round_trips(Tensors *tensors, XMem *home, XMem *away) {
    for (int trip = 0; trip < ROUND_TRIPS; trip++) {
        tensors_write(tensors);
        tensors_flush(tensors, away);
        tensors_flush(tensors, home);
    }
}

static void print_row(Table *table, const char *what, double figure, const char *unit, double most) {
    table_cell(table, "%s", what);
    table_cell(table, "%.1f %s", figure, unit);
    if (most > 0)
        table_cell(table, "under %g: %s", most, verdict(figure < most));
    else
        table_cell(table, "-");
}

int main(int argc, char **argv) {
    size_t list_count = (size_t)argc - 1;
    List *lists = lists_read(argv + 1, list_count);
    int away_id = xm_gpu_count() > 0 ? 0 : XM_CPU;
    XMem *home = list_pool_new(XM_CPU, XM_PLAIN);
    XMem *away = list_pool_new(away_id, XM_PLAIN);

    /* The driver's own memory is no part of the figure, so the device starts before the count does. */
    xm_release(made(xm_zeros(away, XM_U8, XM_SHAPE(LIST_STEP))));
    succeed(xm_pool_trim(away));
    double resident_before = process_mib("VmRSS:");

    double spinning = 0;
    double sleeping = 0;
    const List *largest = lists;
    for (const List *list = lists; list < lists + list_count; list++)
        largest = list->bytes > largest->bytes ? list : largest;
    for (const List *list = lists; list < lists + list_count; list++) {
        Tensors tensors = tensors_new(list, home);
        make_round_trips(&tensors, home, away);
        if (list == largest) {
            spinning = cpu_ms_during(SPIN_MS);
            sleeping = cpu_ms_during(SLEEP_MS);
        }
        tensors_check(&tensors, tensors.version, "xm_flush");
        tensors_free(&tensors);
    }

    double peak = process_mib("VmHWM:") - resident_before - peak_host_mib(home) - peak_host_mib(away);
    succeed(xm_pool_free(home));
    succeed(xm_pool_free(away));
    double kept = process_mib("VmRSS:") - resident_before;

    printf("## Staging memory and idle workers\n\n%s.\n", host_description());
    printf("Every list is flushed from pageable memory to %s and back.\n",
           away_id == XM_CPU ? "another host pool" : "the GPU");
    printf("Idle time is counted from the last flush of %s: %d ms to settle, then %d ms.\n", largest->name,
           SPIN_MS, SLEEP_MS);
    static const Column columns[] = {{"Cost", -52}, {"Measured", 10}, {"Target", -17}, {NULL}};
    Table table = table_begin(columns);
    print_row(&table, "Growth of peak resident memory, less the pools' peak", peak, "MiB", most_staging_mib);
    print_row(&table, "Growth of resident memory, once the pools are freed", kept, "MiB", most_staging_mib);
    print_row(&table, "CPU time of all threads while settling", spinning, "ms", 0);
    print_row(&table, "CPU time of all threads after that", sleeping, "ms", most_sleeping_cpu_ms);
    putchar('\n');

    lists_free(lists, list_count);
    return 0;
}
