#include "report.h"

#include <stdlib.h>
#include <string.h>

#include "common/tsv.h"

const char *const direction_names[DIRECTION_COUNT] = {[UP] = "up", [DOWN] = "down"};
const char *const side_names[SIDE_COUNT] = {
    [PACKED] = "packed", [SCATTERED] = "scattered", [PAGEABLE] = "pageable"};

/* ---- targets ---- */

static const double most_peer_lead = 1.03;

/* The least share of the limit's speed; 0 for a list without a target. */
static double target_share(const Cell *cell) {
    static const double models[SIDE_COUNT] = {0.92, 0.85, 0.80};
    static const double tiny[SIDE_COUNT] = {0.70, 0.65, 0.50};
    static const double batch[SIDE_COUNT] = {1 / 1.6, 1 / 2.0, 1 / 4.5};

    if (list_is_model(cell->list))
        return models[cell->side];
    if (strcmp(cell->list->name, "tiny") == 0)
        return tiny[cell->side];
    if (strcmp(cell->list->name, "batch") == 0)
        return batch[cell->side];
    return 0;
}

static bool leads(double peer_seconds, const Times *times) {
    return peer_seconds > 0 && peer_seconds * most_peer_lead < times->xmem;
}

/* ---- PyTorch's results ---- */

typedef struct {
    double seconds; /* 0 if there is no result */
    char idiom[16];
    char version[TORCH_VERSION_SIZE];
} TorchResult;

static TorchResult torch_result(const char *path, const Cell *cell) {
    enum { LIST, DIRECTION, SIDE, SECONDS, IDIOM, VERSION, FIELD_COUNT };
    TorchResult result = {0};
    if (!path)
        return result;

    Tsv tsv = tsv_open(path);
    for (char *fields[FIELD_COUNT]; tsv_next(&tsv, fields, FIELD_COUNT);) {
        if (strcmp(fields[LIST], cell->list->name) != 0 ||
            strcmp(fields[DIRECTION], direction_names[cell->direction]) != 0 ||
            strcmp(fields[SIDE], side_names[cell->side]) != 0)
            continue;
        char *end = NULL;
        result.seconds = strtod(fields[SECONDS], &end);
        if (*end != '\0' || !(result.seconds > 0))
            tsv_refuse(&tsv, fields[SECONDS], "is not a time in seconds");
        snprintf(result.idiom, sizeof result.idiom, "%s", fields[IDIOM]);
        snprintf(result.version, sizeof result.version, "%s", fields[VERSION]);
    }
    tsv_close(&tsv);
    return result;
}

/* ---- the table ---- */

Report report_begin(const char *torch_path) {
    static const Column columns[] = {
        {"List", -11}, {"Way", -4}, {"Host side", -9}, {"xmem", 6},   {"Limit", 6},    {"Share", 6},
        {"Target", 6}, {"Each", 6}, {"Batch", 6},      {"Malloc", 6}, {"PyTorch", 14}, {"Verdict", -7},
        {NULL},
    };
    puts("Median microseconds until the GPU is idle. Up is host to GPU. Packed and scattered tensors are "
         "pinned.\n"
         "The limit is one pinned copy of the same bytes; the share is of its speed, or with an x a multiple "
         "of\n"
         "its time. The peers are a `cudaMemcpyAsync` for each tensor, `cudaMemcpyBatchAsync`, packing into\n"
         "`malloc` with one copy, and PyTorch's fastest idiom.");
    return (Report){.table = table_begin(columns), .torch_path = torch_path};
}

/* A transfer of under a megabyte is mostly latency, which reads better as a multiple of the limit's time. */
static void print_share(Table *table, const Cell *cell, double share) {
    if (share == 0)
        table_cell(table, "-");
    else if (cell->list->bytes < 1000000)
        table_cell(table, "%.2fx", 1 / share);
    else
        table_cell(table, "%.1f%%", 100 * share);
}

void report_cell(Report *report, const Cell *cell, const Times *times) {
    Table *table = &report->table;
    TorchResult torch = torch_result(report->torch_path, cell);
    double share = times->limit / times->xmem;
    double target = target_share(cell);

    table_cell(table, "%s", cell->list->name);
    table_cell(table, "%s", direction_names[cell->direction]);
    table_cell(table, "%s", side_names[cell->side]);
    table_microseconds(table, times->xmem);
    table_microseconds(table, times->limit);
    print_share(table, cell, share);
    print_share(table, cell, target);

    bool beaten = leads(torch.seconds, times);
    for (Peer peer = 0; peer < PEER_COUNT; peer++) {
        table_microseconds(table, times->peers[peer]);
        beaten |= leads(times->peers[peer], times);
    }
    if (torch.seconds > 0) {
        table_cell(table, "%s %.0f", torch.idiom, torch.seconds * 1e6);
        memcpy(report->torch_version, torch.version, sizeof torch.version);
    } else {
        table_cell(table, "-");
    }

    bool slow = share < target;
    table_cell(table, "%s%s%s", verdict(!slow && !beaten), slow ? " share" : "", beaten ? " peer" : "");
    report->cells++;
    report->misses += slow || beaten;
}

void report_end(const Report *report) {
    printf("\n%zu of %zu cells reach their share with no measured peer more than %.0f%% faster.\n",
           report->cells - report->misses, report->cells, 100 * (most_peer_lead - 1));
    if (report->torch_version[0])
        printf("PyTorch is version %s.\n", report->torch_version);
    putchar('\n');
}
