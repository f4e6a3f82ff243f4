/* Markdown tables on standard output, printed as their cells are measured. */
#ifndef BENCH_TABLE_H
#define BENCH_TABLE_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    const char *title; /* NULL after the last column */
    int width;         /* as for printf: negative aligns to the left */
} Column;

typedef struct {
    const Column *columns;
    size_t next; /* the column of the next cell */
} Table;

/* Prints the titles. The columns must outlive the table. */
Table table_begin(const Column *columns);

/* Prints one cell; the last column's ends the row. */
void table_cell(Table *table, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* A time in microseconds, or a dash for 0, which stands for "not measured". */
void table_microseconds(Table *table, double seconds);

/* The word for a target that was met, or was not. */
const char *verdict(bool met);

#endif
