#include "workload.h"

#include <stdlib.h>
#include <string.h>

#include "common/fail.h"

static const double room_for_peers = 1.5; /* times the live bytes */

static Workload workload_read(const char *path) {
    Workload workload = {0};
    TraceProblem problem;
    if (!trace_read(path, &workload.trace, &problem))
        fail("%s", problem.text);
    const char *name = basename(path);
    const char *extension = strrchr(name, '.');
    int length = (int)(extension ? (size_t)(extension - name) : strlen(name));
    snprintf(workload.name, sizeof workload.name, "%.*s", length, name);
    return workload;
}

Workloads workloads_read(char *const *paths, size_t count, int dev_id) {
    if (count == 0)
        fail("name at least one trace, such as bench/traces/llama_generate.trace");
    XDeviceInfo device;
    succeed(xm_device_info(dev_id, &device));

    Workloads workloads = {new_array(count, sizeof(Workload))};
    for (size_t i = 0; i < count; i++) {
        Workload workload = workload_read(paths[i]);
        if (room_for_peers * (double)workload.trace.peak_bytes <= (double)device.free_bytes) {
            workload.addresses = new_array(workload.trace.block_count, sizeof(void *));
            workloads.items[workloads.count++] = workload;
        } else {
            printf("Skipped: %s, with %.0f MiB live where %.0f MiB are free.\n", workload.name,
                   mebibytes(workload.trace.peak_bytes), mebibytes(device.free_bytes));
            trace_free(&workload.trace);
        }
    }
    return workloads;
}

void workloads_free(Workloads *workloads) {
    for (size_t i = 0; i < workloads->count; i++) {
        trace_free(&workloads->items[i].trace);
        free(workloads->items[i].addresses);
    }
    free(workloads->items);
}

Player workload_begin(const Workload *workload, int dev_id, size_t limit) {
    XMem *pool = made(xm_pool_new(dev_id, XM_POOL_OPTIONS(.limit = limit)));
    return (Player){&workload->trace, pool, workload->addresses};
}

void workload_end(Player *player) {
    succeed(player_rewind(player));
    succeed(xm_pool_free(player->pool));
}
