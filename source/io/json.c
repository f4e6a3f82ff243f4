/* JSON to and from the text of files. */
#include <stdlib.h>

#include "io/formats.h"
#include "io/message.h"

/* Jansson's lexer overlooks a failed malloc, and may then abort or lose part of a string. So it is given the
 * text in stretches, each once the most room that it could need has been found free. */
typedef struct {
    const char *next, *end;
    const char *cleared; /* the end of the stretch */
    const char *token;   /* no token that is still open began before this */
    bool starved;
} Feeder;

/* The worst stretch is all empty objects. An open token is held in a buffer that doubles, and copied twice.
 */
enum { STRETCH_BYTES = 16384, ROOM_PER_BYTE = 128, ROOM_PER_TOKEN_BYTE = 4 };

static bool clear_stretch(Feeder *feeder) {
    size_t bytes = min_size((size_t)(feeder->end - feeder->next), STRETCH_BYTES);
    void *volatile room =
        malloc(ROOM_PER_BYTE * (bytes + 32) + ROOM_PER_TOKEN_BYTE * (size_t)(feeder->next - feeder->token));
    bool found = room != NULL;
    free(room);
    feeder->cleared = feeder->next + bytes;
    for (const char *last = feeder->cleared - 1; last > feeder->next && last > feeder->token; last--)
        if (*last == '"' && last[-1] != '\\')
            feeder->token = last;
    return found;
}

static size_t feed(void *buffer, size_t room, void *context) {
    Feeder *feeder = context;
    if (feeder->next == feeder->cleared && feeder->next < feeder->end && !clear_stretch(feeder))
        feeder->starved = true;
    if (feeder->starved)
        return (size_t)-1;
    size_t bytes = min_size((size_t)(feeder->cleared - feeder->next), room);
    memcpy(buffer, feeder->next, bytes);
    feeder->next += bytes;
    return bytes;
}

/* Where Jansson does notice a failed malloc, it gives no cause or a false one, and only errno tells. */
XStatus parse_object(const char *what, const char *text, size_t bytes, json_t **object) {
    Feeder feeder = {text, text + bytes, text, text};
    json_error_t error;
    errno = 0;
    *object = json_load_callback(feed, &feeder, JSON_REJECT_DUPLICATES, &error);
    if (feeder.starved || (!*object && (errno == ENOMEM || !error.text[0])))
        return fail(XM_ERR_NO_MEMORY, "the host has no memory to parse the %zu bytes of %s", bytes, what);
    if (!*object)
        return fail(XM_ERR_FILE, "%s is not valid JSON at line %d, column %d: %s", what, error.line,
                    error.column, shown(error.text).text);
    return json_is_object(*object) ? XM_OK : fail(XM_ERR_FILE, "%s is not a JSON object", what);
}

XStatus read_numbers(const json_t *object, const char *key, int most, int *count, int64_t *numbers) {
    const json_t *list = json_object_get(object, key);
    if (!json_is_array(list))
        return fail(XM_ERR_FILE, "\"%s\" is missing, or not a list", key);
    if (json_array_size(list) > (size_t)most)
        return fail(XM_ERR_FILE, "\"%s\" has %zu numbers, past the limit", key, json_array_size(list));
    *count = (int)json_array_size(list);
    for (int i = 0; i < *count; i++) {
        const json_t *number = json_array_get(list, (size_t)i);
        numbers[i] = json_integer_value(number);
        if (!json_is_integer(number) || numbers[i] < 0)
            return fail(XM_ERR_FILE, "item %d of \"%s\" is negative, or not a whole number", i, key);
    }
    return XM_OK;
}

/* json_dumps overlooks a malloc that fails while it writes a key, and returns the text without that key. */
char *compact_text(const json_t *value) {
    const size_t flags = JSON_COMPACT | JSON_ENCODE_ANY;
    size_t bytes = json_dumpb(value, NULL, 0, flags);
    char *text = bytes > 0 ? calloc(bytes + 1, 1) : NULL;
    if (text && json_dumpb(value, text, bytes, flags) == bytes)
        return text;
    free(text);
    return NULL;
}
