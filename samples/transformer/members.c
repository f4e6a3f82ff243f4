#include "members.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "complain.h"

/* Windows' editors may put a byte order mark first. */
Members members_load(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) {
        complain("%s: %s", path, strerror(errno));
        return (Members){path};
    }
    char mark[3];
    if (fread(mark, sizeof mark, 1, file) != 1 || memcmp(mark, "\xef\xbb\xbf", sizeof mark) != 0)
        fseek(file, 0, SEEK_SET);
    json_error_t error;
    json_t *object = json_loadf(file, 0, &error);
    fclose(file);
    if (json_is_object(object))
        return (Members){path, object};
    if (object)
        complain("%s is not a JSON object", path);
    else
        complain("%s is not JSON in UTF-8: line %d: %s", path, error.line, error.text);
    json_decref(object);
    return (Members){path};
}

json_t *member(Members members, const char *key) {
    json_t *value = json_object_get(members.object, key);
    return json_is_null(value) ? NULL : value;
}

bool member_is(Members members, const char *key, const char *text) {
    const char *value = json_string_value(member(members, key));
    return value && strcmp(value, text) == 0;
}

bool member_refuse(Members members, const char *key, const char *problem) {
    char *text = json_dumps(json_object_get(members.object, key), JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    complain("%s: \"%s\" is %.100s, which %s", members.path, key, text ? text : "absent", problem);
    free(text);
    return false;
}

bool member_size(Members members, const char *key, int64_t most, int64_t *size) {
    if (!member(members, key))
        return true;
    *size = json_integer_value(member(members, key));
    char problem[64];
    snprintf(problem, sizeof problem, "is not a whole number from 1 to %d", (int)most);
    return (*size >= 1 && *size <= most) || member_refuse(members, key, problem);
}

bool member_real(Members members, const char *key, double least, double *real) {
    const json_t *value = member(members, key);
    if (!value)
        return true;
    *real = json_number_value(value);
    char problem[64];
    snprintf(problem, sizeof problem, "is not a number from %g up", least);
    return (json_is_number(value) && *real >= least) || member_refuse(members, key, problem);
}

bool member_switch(Members members, const char *key, bool *on) {
    const json_t *value = member(members, key);
    if (value)
        *on = json_is_true(value);
    return !value || json_is_boolean(value) || member_refuse(members, key, "is neither true nor false");
}

static bool is_among(const json_t *value, const json_t *choices) {
    for (size_t i = 0; i < json_array_size(choices); i++)
        if (json_equal(value, json_array_get(choices, i)))
            return true;
    return false;
}

bool members_are_among(Members members, const char *choices) {
    json_t *lists = json_loads(choices, 0, NULL);
    bool fine = lists || complain("there is no memory to read %s", members.path);
    const char *key = NULL;
    json_t *list = NULL;
    json_object_foreach(lists, key, list) {
        const json_t *value = json_object_get(members.object, key);
        fine = fine && (!value || is_among(value, list) || member_refuse(members, key, NOT_IMPLEMENTED));
    }
    json_decref(lists);
    return fine;
}
