/* xmem inspect: the tensors of a file. */
#include <inttypes.h>
#include <string.h>
#include <xmem.h>

#include "command.h"
#include "text.h"
#include "units.h"

static const char help[] =
    "usage: xmem inspect FILE|FOLDER\n"
    "\n"
    "Lists the tensors and the metadata of a safetensors file, a sharded model's index or an npy file.\n"
    "In a model's folder, it finds the weights or the index. Only headers are read.\n";

enum { TYPE, SHAPE, BYTES, COLUMNS };

/* Room for the longest shape. */
typedef struct {
    char cells[COLUMNS][XM_MAX_RANK * sizeof "9223372036854775807, " + 1];
} Row;

static Row row_of(const XFileEntry *entry) {
    Row row = {0};
    size_t lanes = entry->dtype ? (entry->dtype >> 16) + 1 : 1;
    char *end = stpcpy(stpcpy(row.cells[TYPE], entry->sparse ? "sparse " : ""), xm_dtype_name(entry->dtype));
    if (lanes > 1)
        sprintf(end, "x%zu", lanes);
    end = stpcpy(row.cells[SHAPE], "[");
    for (int axis = 0; axis < entry->shape.rank; axis++)
        end += sprintf(end, "%s%" PRId64, axis > 0 ? ", " : "", entry->shape.dim[axis]);
    stpcpy(end, "]");
    stpcpy(row.cells[BYTES], count_label(entry->bytes).text);
    return row;
}

static void print_cells(const Row *row, const int *widths) {
    printf("%-*s  %-*s  %*s  ", widths[TYPE], row->cells[TYPE], widths[SHAPE], row->cells[SHAPE],
           widths[BYTES], row->cells[BYTES]);
}

static void print_note(const char *words, const char *text) {
    printf("  (%s ", words);
    text_print(stdout, text);
    putchar(')');
}

/* The names come last, where neither their length nor their characters can upset the columns. */
static void print_tensors(const XFile *file, const char *path) {
    static const Row titles = {{"dtype", "shape", "bytes"}};
    size_t count = xm_file_count(file);
    int widths[COLUMNS] = {5, 5, 5};
    size_t bytes = 0;
    XFileEntry entry;
    for (size_t i = 0; i < count && xm_file_entry(file, i, &entry) == XM_OK; i++) {
        Row row = row_of(&entry);
        for (int column = 0; column < COLUMNS; column++)
            if ((int)strlen(row.cells[column]) > widths[column])
                widths[column] = (int)strlen(row.cells[column]);
        bytes += entry.bytes;
    }
    text_print(stdout, path);
    printf(": %s tensor%s, %s\n\n", count_label(count).text, count == 1 ? "" : "s", size_label(bytes).text);
    print_cells(&titles, widths);
    puts("name");
    for (size_t i = 0; i < count && xm_file_entry(file, i, &entry) == XM_OK; i++) {
        Row row = row_of(&entry);
        print_cells(&row, widths);
        text_print(stdout, entry.name);
        if (entry.tied_to)
            print_note("tied to", entry.tied_to);
        if (entry.missing)
            fputs("  (its shard is missing)", stdout);
        else if (!entry.dtype)
            print_note("xmem lacks", entry.type);
        putchar('\n');
    }
}

static void print_metadata(const char *const *pairs) {
    if (*pairs)
        puts("\nmetadata");
    for (; *pairs; pairs += 2) {
        fputs("  ", stdout);
        text_print(stdout, pairs[0]);
        fputs(": ", stdout);
        if (strcmp(pairs[0], "xmem.nest") == 0) /* megabytes of JSON, perhaps, that only Python reads */
            printf("(%s that describe a nest)", size_label(strlen(pairs[1])).text);
        else
            text_print(stdout, pairs[1]);
        putchar('\n');
    }
}

static size_t count_missing(const XFile *file) {
    size_t missing = 0;
    XFileEntry entry;
    for (size_t i = 0; i < xm_file_count(file) && xm_file_entry(file, i, &entry) == XM_OK; i++)
        missing += entry.missing;
    return missing;
}

static Outcome run(int argc, char **argv) {
    if (next_option(argc, argv, (const struct option[]){{0}}) != -1)
        return REFUSED;
    if (argc - optind != 1)
        return complain(REFUSED, "inspect takes one file, not %d; see xmem inspect --help", argc - optind);
    XFile *file = xm_file_open(argv[optind]);
    if (!file)
        return complain(xm_last_status() == XM_ERR_FILE ? REFUSED : FAILED, "%s", xm_last_error());
    print_tensors(file, argv[optind]);
    print_metadata(xm_file_metadata(file));
    size_t missing = count_missing(file);
    xm_file_close(file);
    return missing == 0 ? DONE
                        : complain(REFUSED, "%s: tensors whose shard is missing: %zu", argv[optind], missing);
}

const Command inspect_command = {"inspect", "lists the tensors of a safetensors or npy file", help, run};
