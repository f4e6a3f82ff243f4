/* The memory that a host pool holds for traces of real programs. */
#include <stdlib.h>
#include <string.h>

#include "common/fail.h"
#include "common/host.h"
#include "memory/accounting.h"
#include "memory/compaction.h"
#include "memory/footprint.h"
#include "memory/records.h"

static size_t resident_bytes(void) {
    static const char path[] = "/proc/self/status";
    static const char key[] = "VmRSS:";
    FILE *file = fopen(path, "r");
    if (!file)
        fail("cannot read %s", path);
    size_t kibibytes = 0;
    for (char line[256]; fgets(line, sizeof line, file);)
        if (strncmp(line, key, strlen(key)) == 0)
            kibibytes = strtoull(line + strlen(key), NULL, 10);
    fclose(file);
    return kibibytes << 10;
}

/* Touching pages takes time and real memory, so it is done for one trace. */
static Workloads only_the_smallest(const Workloads *workloads) {
    Workloads smallest = {workloads->items, workloads->count > 0};
    for (size_t i = 1; i < workloads->count; i++)
        if (workloads->items[i].trace.peak_bytes < smallest.items->trace.peak_bytes)
            smallest.items = &workloads->items[i];
    return smallest;
}

int main(int argc, char **argv) {
    printf("## Memory held on the host\n\n%s.\n", host_description());
    Workloads workloads = workloads_read(argv + 1, (size_t)argc - 1, XM_CPU);

    Table table = footprint_begin();
    for (size_t i = 0; i < workloads.count; i++)
        footprint_print(&table, &workloads.items[i], XM_CPU);
    records_print(&workloads);
    Workloads smallest = only_the_smallest(&workloads);
    accounting_print(&smallest, XM_CPU, &(Gauge){"resident memory", resident_bytes});
    compaction_print(XM_CPU);

    putchar('\n');
    workloads_free(&workloads);
    return 0;
}
