/* Reading tab-separated files. A byte order mark, carriage returns and blank lines are passed over. */
#ifndef BENCH_TSV_H
#define BENCH_TSV_H

#include <stdbool.h>
#include <stdio.h>

typedef struct {
    const char *path;
    FILE *file;
    char *line;
    size_t capacity;
    size_t line_number;
} Tsv;

Tsv tsv_open(const char *path);
void tsv_close(Tsv *tsv);

/* Splits the next line, which must have `count` fields; they last until the next call. False at the end. */
bool tsv_next(Tsv *tsv, char **fields, size_t count);

/* Ends the program with the file, the current line's number, and what is wrong with one of its fields. */
_Noreturn void tsv_refuse(const Tsv *tsv, const char *field, const char *problem);

#endif
