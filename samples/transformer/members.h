/* Reads the members of a JSON object. One that is absent or null leaves its place as it is. One that will not
 * do gets a complaint that names the file, the key and the value. */
#ifndef TRANSFORMER_MEMBERS_H
#define TRANSFORMER_MEMBERS_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    const char *path;
    json_t *object;
} Members;

/* The caller lets the object go. It is NULL after a complaint. */
Members members_load(const char *path);

/* NULL if it is absent or null. */
json_t *member(Members members, const char *key);
bool member_is(Members members, const char *key, const char *text);

bool member_size(Members members, const char *key, int64_t most, int64_t *size);
bool member_real(Members members, const char *key, double least, double *real);
bool member_switch(Members members, const char *key, bool *on);

/* `choices` is the text of an object that lists, for each of its keys, the values that are implemented. */
bool members_are_among(Members members, const char *choices);

/* The complaint ends in "which" and the problem. */
bool member_refuse(Members members, const char *key, const char *problem);
#define NOT_IMPLEMENTED "this program does not implement"

#endif
