#include "text.h"

#include <limits.h>
#include <stdbool.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

static bool reorders_text(wchar_t character) {
    return character == 0x61C || character == 0x200E || character == 0x200F ||
           (character >= 0x202A && character <= 0x202E) || (character >= 0x2066 && character <= 0x2069);
}

/* Prints the first character and moves past it. Returns how many characters stand for it. */
static size_t print_first(FILE *file, const char **text) {
    wchar_t character = 0;
    size_t length = mbrtowc(&character, *text, strnlen(*text, MB_LEN_MAX), &(mbstate_t){0});
    if (length > MB_LEN_MAX || !iswprint((wint_t)character) || reorders_text(character)) {
        fprintf(file, "\\x%02x", (unsigned char)*(*text)++);
        return strlen("\\xNN");
    }
    fwrite(*text, 1, length, file);
    *text += length;
    return 1;
}

void text_print(FILE *file, const char *text) {
    while (*text)
        print_first(file, &text);
}

void text_print_xml(FILE *file, const char *text, size_t most) {
    for (size_t shown = 0; *text && shown < most;) {
        if (strchr("&<>", *text)) {
            fprintf(file, "&#%d;", *text++);
            shown++;
        } else {
            shown += print_first(file, &text);
        }
    }
    if (*text)
        fputs("…", file);
}
