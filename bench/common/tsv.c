#include "tsv.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "fail.h"

Tsv tsv_open(const char *path) {
    FILE *file = fopen(path, "r");
    if (!file)
        fail("%s: %s", path, strerror(errno));
    return (Tsv){.path = path, .file = file};
}

void tsv_close(Tsv *tsv) {
    free(tsv->line);
    fclose(tsv->file);
}

/* The next line that is not blank, without the white space at its end; NULL when there is none. */
static char *next_line(Tsv *tsv) {
    static const char byte_order_mark[] = "\xEF\xBB\xBF";
    const size_t mark_length = sizeof byte_order_mark - 1;

    while (getline(&tsv->line, &tsv->capacity, tsv->file) >= 0) {
        char *line = tsv->line;
        if (++tsv->line_number == 1 && strncmp(line, byte_order_mark, mark_length) == 0)
            line += mark_length;
        size_t length = strlen(line);
        while (length > 0 && isspace((unsigned char)line[length - 1]))
            line[--length] = '\0';
        if (length > 0)
            return line;
    }
    if (ferror(tsv->file))
        fail("%s: %s", tsv->path, strerror(errno));
    return NULL;
}

bool tsv_next(Tsv *tsv, char **fields, size_t count) {
    char *rest = next_line(tsv);
    if (!rest)
        return false;
    size_t found = 0;
    for (; rest; found++) {
        char *field = strsep(&rest, "\t");
        if (found < count)
            fields[found] = field;
    }
    if (found != count)
        fail("%s:%zu: expected %zu tab-separated fields, found %zu", tsv->path, tsv->line_number, count,
             found);
    return true;
}

void tsv_refuse(const Tsv *tsv, const char *field, const char *problem) {
    fail("%s:%zu: \"%s\" %s", tsv->path, tsv->line_number, field, problem);
}
