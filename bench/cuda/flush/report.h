/* The flush benchmark's table, and the targets that it holds each cell to. */
#ifndef BENCH_FLUSH_REPORT_H
#define BENCH_FLUSH_REPORT_H

#include "cell.h"
#include "common/table.h"

/* As they are spelled in the table, in options and in PyTorch's results. */
extern const char *const direction_names[DIRECTION_COUNT];
extern const char *const side_names[SIDE_COUNT];

enum { TORCH_VERSION_SIZE = 32 };

/* In seconds; 0 for a peer that was not measured. */
typedef struct {
    double xmem, limit, peers[PEER_COUNT];
} Times;

typedef struct {
    Table table;
    const char *torch_path;
    char torch_version[TORCH_VERSION_SIZE];
    size_t cells, misses;
} Report;

/* `torch_path` names the output of bench/torch_flush.py, or is NULL. */
Report report_begin(const char *torch_path);
void report_cell(Report *report, const Cell *cell, const Times *times);
void report_end(const Report *report);

#endif
