/* JSON to and from the text of files. */
#include <stdlib.h>

#include "io/formats.h"
#include "io/message.h"

/* Jansson's lexer overlooks a failed malloc, and may then abort. So the room that it will need is asked for
 * first. Those pages are never touched. */
static bool has_room_to_parse(size_t bytes) {
    void *volatile room = malloc(20 * bytes + 4096);
    bool found = room != NULL;
    free(room);
    return found;
}

XStatus parse_object(const char *what, const char *text, size_t bytes, json_t **object) {
    json_error_t error;
    bool has_room = has_room_to_parse(bytes);
    *object = has_room ? json_loadb(text, bytes, JSON_REJECT_DUPLICATES, &error) : NULL;
    if (!*object && (!has_room || json_error_code(&error) == json_error_out_of_memory))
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
