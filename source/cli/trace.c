#include "trace.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { VERSION = 1, MOST_WORDS = 3, LONGEST_WORD = 31 };

typedef struct {
    char words[MOST_WORDS][LONGEST_WORD + 1];
    size_t count;
} Line;

typedef struct {
    uint64_t id;
    size_t block;
} LiveId;

typedef struct {
    const char *path;
    FILE *file;
    size_t line;
    Trace *trace;
    size_t capacity; /* of both of the trace's arrays */
    void *live_ids;  /* a tree of LiveId, so that no id's value sizes anything */
    size_t live_bytes;
    TraceProblem *problem;
} Reader;

__attribute__((format(printf, 2, 3))) static bool refuse(const Reader *reader, const char *format, ...) {
    char cause[200];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    snprintf(reader->problem->text, sizeof reader->problem->text, "%s:%zu: %s", reader->path, reader->line,
             cause);
    return false;
}

static bool refuse_file(const Reader *reader, const char *cause) {
    snprintf(reader->problem->text, sizeof reader->problem->text, "%s: %s", reader->path, cause);
    return false;
}

/* ---- words ---- */

static bool is_byte_order_mark(const Reader *reader, const Line *line) {
    return reader->line == 1 && line->count == 1 && strcmp(line->words[0], "\xEF\xBB\xBF") == 0;
}

/* Gives '\n' for each kind of line end: LF, CRLF or CR. */
static int read_byte(FILE *file) {
    int byte = getc_unlocked(file);
    if (byte != '\r')
        return byte;
    byte = getc_unlocked(file);
    if (byte != '\n')
        ungetc(byte, file);
    return '\n';
}

/* Stops at the first byte that no trace can hold, so endless junk is refused at once. */
static bool read_line(Reader *reader, Line *line) {
    reader->line++;
    size_t length = 0;
    for (int byte; (byte = read_byte(reader->file)) != EOF && byte != '\n';) {
        if (isspace(byte)) {
            length = 0;
            continue;
        }
        if (iscntrl(byte))
            return refuse(reader, "the byte 0x%02x is not text; a trace is plain ASCII", (unsigned)byte);
        if (length == 0 && line->count++ == MOST_WORDS)
            return refuse(reader, "too many words; expected \"a ID BYTES\" or \"f ID\"");
        char *word = line->words[line->count - 1];
        if (length == LONGEST_WORD)
            return refuse(reader, "\"%s...\" is too long", word);
        word[length++] = (char)byte;
        if (is_byte_order_mark(reader, line)) {
            *line = (Line){0};
            length = 0;
        }
    }
    return !ferror(reader->file) || refuse_file(reader, strerror(errno));
}

static bool read_number(const Reader *reader, const char *word, const char *what, uint64_t *number) {
    if (word[strspn(word, "0123456789")] != '\0')
        return refuse(reader, "the %s \"%s\" is not a whole number from 0 up, in plain digits", what, word);
    errno = 0;
    *number = strtoull(word, NULL, 10);
    return errno == 0 || refuse(reader, "the %s %s does not fit in 64 bits", what, word);
}

/* ---- events ---- */

static int compare_ids(const void *left, const void *right) {
    uint64_t a = ((const LiveId *)left)->id;
    uint64_t b = ((const LiveId *)right)->id;
    return (a > b) - (a < b);
}

static LiveId *find_live(const Reader *reader, uint64_t id) {
    LiveId **node = tfind(&(LiveId){id}, &reader->live_ids, compare_ids);
    return node ? *node : NULL;
}

static bool make_room(Reader *reader) {
    Trace *trace = reader->trace;
    if (trace->event_count < reader->capacity)
        return true;
    reader->capacity = 2 * reader->capacity + 1024;
    TraceEvent *events = reallocarray(trace->events, reader->capacity, sizeof *events);
    if (events)
        trace->events = events;
    TraceBlock *blocks = reallocarray(trace->blocks, reader->capacity, sizeof *blocks);
    if (blocks)
        trace->blocks = blocks;
    return (events && blocks) || refuse(reader, "%s", strerror(ENOMEM));
}

static bool add_allocation(Reader *reader, uint64_t id, uint64_t bytes) {
    Trace *trace = reader->trace;
    LiveId *live = find_live(reader, id);
    if (live)
        return refuse(reader, "id %" PRIu64 " is still live from line %zu", id,
                      trace->events[trace->blocks[live->block].allocated].line);
    if (bytes > PTRDIFF_MAX - reader->live_bytes)
        return refuse(reader, "the size %" PRIu64 " takes the live bytes to 2^63 or more", bytes);

    live = malloc(sizeof *live);
    if (live)
        *live = (LiveId){id, trace->block_count};
    if (!live || !tsearch(live, &reader->live_ids, compare_ids)) {
        free(live);
        return refuse(reader, "%s", strerror(ENOMEM));
    }
    trace->blocks[trace->block_count] = (TraceBlock){bytes, trace->event_count, NEVER_FREED};
    trace->events[trace->event_count++] = (TraceEvent){trace->block_count++, reader->line, .frees = false};
    reader->live_bytes += bytes;
    if (reader->live_bytes > trace->peak_bytes)
        trace->peak_bytes = reader->live_bytes;
    return true; // NOLINT(clang-analyzer-unix.Malloc): the tree has taken `live`
}

static bool add_free(Reader *reader, uint64_t id) {
    Trace *trace = reader->trace;
    LiveId *live = find_live(reader, id);
    if (!live)
        return refuse(reader, "id %" PRIu64 " is not live: it was never allocated, or is freed twice", id);
    trace->blocks[live->block].freed = trace->event_count;
    trace->events[trace->event_count++] = (TraceEvent){live->block, reader->line, .frees = true};
    reader->live_bytes -= trace->blocks[live->block].bytes;
    tdelete(live, &reader->live_ids, compare_ids);
    free(live);
    return true;
}

static bool add_event(Reader *reader, const Line *line) {
    bool allocates = strcmp(line->words[0], "a") == 0;
    if (!allocates && strcmp(line->words[0], "f") != 0)
        return refuse(reader, "expected \"a ID BYTES\" or \"f ID\", not \"%s\"", line->words[0]);
    if (line->count != (allocates ? 3 : 2))
        return refuse(reader, "expected \"%s\"", allocates ? "a ID BYTES" : "f ID");

    uint64_t id = 0;
    uint64_t bytes = 0;
    if (!read_number(reader, line->words[1], "id", &id) || !make_room(reader))
        return false;
    if (!allocates)
        return add_free(reader, id);
    return read_number(reader, line->words[2], "size", &bytes) && add_allocation(reader, id, bytes);
}

static bool check_version(const Reader *reader, const Line *line) {
    uint64_t version = 0;
    if (line->count != 2)
        return refuse(reader, "expected \"v VERSION\"");
    if (!read_number(reader, line->words[1], "version", &version))
        return false;
    return version == VERSION ||
           refuse(reader, "the trace is of version %" PRIu64 ", and this program reads only version %d",
                  version, VERSION);
}

static bool take_line(Reader *reader, const Line *line) {
    if (line->count == 0)
        return true;
    return strcmp(line->words[0], "v") == 0 ? check_version(reader, line) : add_event(reader, line);
}

static bool read_events(Reader *reader) {
    while (!feof(reader->file)) {
        Line line = {0};
        if (!read_line(reader, &line) || !take_line(reader, &line))
            return false;
    }
    return reader->trace->event_count > 0 || refuse_file(reader, "the trace holds no events");
}

bool trace_read(const char *path, Trace *trace, TraceProblem *problem) {
    *trace = (Trace){0};
    Reader reader = {.path = path, .file = fopen(path, "r"), .trace = trace, .problem = problem};
    if (!reader.file)
        return refuse_file(&reader, strerror(errno));
    bool whole = read_events(&reader);
    fclose(reader.file);
    tdestroy(reader.live_ids, free);
    if (!whole)
        trace_free(trace);
    return whole;
}

void trace_free(Trace *trace) {
    free(trace->events);
    free(trace->blocks);
    *trace = (Trace){0};
}
