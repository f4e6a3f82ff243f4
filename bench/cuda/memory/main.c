/* bench-memory-gpu [--torch FILE] TRACE...
 * The memory that a GPU pool holds for traces of real programs, beside its peers. FILE holds the results of
 * bench/torch_memory.py. */
#include <stdlib.h>
#include <string.h>

#include "common/fail.h"
#include "cuda/gpu.h"
#include "memory/accounting.h"
#include "memory/compaction.h"
#include "peers.h"
#include "pinning.h"

static size_t gpu_used_bytes(void) {
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    gpu_wait();
    CUDA(cudaMemGetInfo(&free_bytes, &total_bytes));
    return total_bytes - free_bytes;
}

typedef struct {
    double seconds;
    Fastest peer;
} Growth;

static void print_growths(const Workloads *workloads, const Growth *growths) {
    enum { MOST_SLOWDOWN = 2 };
    static const Column columns[] = {{"Trace", -19}, {"xmem", 7},  {"Fastest peer", -26},
                                     {"Peer", 7},    {"Ratio", 6}, {"Target", -10},
                                     {NULL}};
    printf("\nFirst growth: the milliseconds of the play without a limit (target: within %dx of the fastest "
           "peer).\n",
           MOST_SLOWDOWN);
    Table table = table_begin(columns);
    for (size_t i = 0; i < workloads->count; i++) {
        double ratio = growths[i].seconds / growths[i].peer.seconds;
        table_cell(&table, "%s", workloads->items[i].name);
        table_cell(&table, "%.1f", growths[i].seconds * 1e3);
        table_cell(&table, "%s", growths[i].peer.allocator);
        table_cell(&table, "%.1f", growths[i].peer.seconds * 1e3);
        table_cell(&table, "%.2fx", ratio);
        table_cell(&table, "%dx: %s", MOST_SLOWDOWN, verdict(ratio <= MOST_SLOWDOWN));
    }
}

static void print_footprints(const Workloads *workloads, const char *torch_path) {
    Growth *growths = new_array(workloads->count, sizeof *growths);
    Table table = footprint_begin();
    for (size_t i = 0; i < workloads->count; i++) {
        growths[i].seconds = footprint_print(&table, &workloads->items[i], GPU_ID);
        if (torch_path)
            print_torch(&table, &workloads->items[i], torch_path, &growths[i].peer);
        print_malloc_async(&table, &workloads->items[i], &growths[i].peer);
    }
    puts("\nPyTorch's times include Python's, a few microseconds a call.");
    print_growths(workloads, growths);
    free(growths);
}

int main(int argc, char **argv) {
    const char *torch_path = argc > 2 && strcmp(argv[1], "--torch") == 0 ? argv[2] : NULL;
    int first_trace = torch_path ? 3 : 1;
    if (!gpu_begin_section("Memory held on the GPU"))
        return 0;
    Workloads workloads = workloads_read(argv + first_trace, (size_t)(argc - first_trace), GPU_ID);

    print_footprints(&workloads, torch_path);
    accounting_print(&workloads, GPU_ID, &(Gauge){"use by `cudaMemGetInfo`", gpu_used_bytes});
    pinning_print();
    compaction_print(GPU_ID);

    putchar('\n');
    workloads_free(&workloads);
    return 0;
}
