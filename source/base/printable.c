#include "base/printable.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/size.h"

static bool is_printable(uint32_t code) {
    static const struct {
        uint32_t first, last;
    } unprintable[] = {
        {0x00, 0x1f},           /* controls */
        {0x7f, 0x9f},           /* more controls */
        {0x61c, 0x61c},         /* a mark of direction */
        {0x200e, 0x200f},       /* two more */
        {0x2028, 0x202e},       /* line breaks, and overrides of direction */
        {0x2066, 0x2069},       /* isolates of direction */
        {0xd800, 0xdfff},       /* surrogates */
        {0xfffe, 0xffff},       /* not characters, and not allowed in XML */
        {0x110000, UINT32_MAX}, /* past Unicode */
    };
    for (size_t i = 0; i < COUNT_OF(unprintable); i++)
        if (code >= unprintable[i].first && code <= unprintable[i].last)
            return false;
    return true;
}

/* The bytes of the printable character that begins the text, or 0 if none does. */
static size_t printable_length(const unsigned char *text) {
    static const uint32_t least_code[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    if (text[0] < 0x80)
        return is_printable(text[0]);
    if (text[0] < 0xc0 || text[0] >= 0xf8)
        return 0;
    size_t length = 2U + (text[0] >= 0xe0) + (text[0] >= 0xf0);
    uint32_t code = text[0] & 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3fU);
    }
    return code >= least_code[length] && is_printable(code) ? length : 0;
}

char *printable_copy(const char *bytes) {
    char *copy = malloc(strlen("\\xNN") * strlen(bytes) + 1);
    if (!copy)
        return NULL;
    char *end = copy;
    for (const unsigned char *next = (const unsigned char *)bytes; *next;) {
        size_t length = printable_length(next);
        if (*next == '\\')
            *end++ = '\\';
        end = length > 0 ? mempcpy(end, next, length) : end + sprintf(end, "\\x%02x", *next);
        next += max_size(length, 1);
    }
    *end = '\0';
    return copy;
}
