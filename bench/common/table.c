#include "table.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

Table table_begin(const Column *columns) {
    Table table = {columns};
    putchar('\n');
    for (const Column *column = columns; column->title; column++)
        table_cell(&table, "%s", column->title);
    for (const Column *column = columns; column->title; column++) {
        putchar('|');
        for (int i = 0; i <= abs(column->width); i++)
            putchar('-');
        putchar(column->width > 0 ? ':' : '-');
    }
    puts("|");
    return table;
}

void table_cell(Table *table, const char *format, ...) {
    char text[128];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    printf("| %*s ", table->columns[table->next++].width, text);
    if (!table->columns[table->next].title) {
        puts("|");
        fflush(stdout);
        table->next = 0;
    }
}

void table_microseconds(Table *table, double seconds) {
    if (seconds > 0)
        table_cell(table, "%.*f", seconds < 100e-6 ? 1 : 0, seconds * 1e6);
    else
        table_cell(table, "-");
}

const char *verdict(bool met) {
    return met ? "met" : "MISSED";
}
