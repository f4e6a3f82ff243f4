/* Reading JSON that came from a file. */
#include "io/formats.h"
#include "io/message.h"

XStatus parse_object(const char *what, const char *text, size_t bytes, json_t **object) {
    json_error_t error;
    *object = json_loadb(text, bytes, JSON_REJECT_DUPLICATES, &error);
    if (!*object && json_error_code(&error) == json_error_out_of_memory)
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
