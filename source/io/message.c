#include "io/message.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/printable.h"

static const char *character_start(const char *within) {
    while ((*within & 0xc0) == 0x80)
        within--;
    return within;
}

Shown shown(const char *bytes) {
    Shown result = {"..."};
    const size_t kept = sizeof result.text / 2 - 4;
    char *text = printable_copy(bytes);
    if (text && strlen(text) < sizeof result.text)
        (void)snprintf(result.text, sizeof result.text, "%s", text);
    else if (text)
        (void)snprintf(result.text, sizeof result.text, "%.*s...%s",
                       (int)(character_start(text + kept) - text), text,
                       character_start(text + strlen(text) - kept));
    free(text);
    return result;
}

XStatus in_file(const char *path, XStatus status) {
    return status == XM_OK ? XM_OK : fail(status, "%s: %s", shown(path).text, noted_cause()->text);
}

XStatus in_tensor(const char *name, XStatus status) {
    return status == XM_OK ? XM_OK : fail(status, "tensor \"%s\": %s", shown(name).text, noted_cause()->text);
}
