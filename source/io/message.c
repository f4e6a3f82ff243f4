#include "io/message.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/printable.h"
#include "base/size.h"

/* In fewer than `room` bytes. */
static Shown shown_within(const char *bytes, size_t room) {
    Shown result = {"..."};
    room = clamp_size(room, 8, sizeof result.text);
    const size_t kept = room / 2 - 4;
    char *text = printable_copy(bytes);
    if (text && strlen(text) < room)
        (void)snprintf(result.text, sizeof result.text, "%s", text);
    else if (text)
        (void)snprintf(result.text, sizeof result.text, "%.*s...%s",
                       (int)(character_start(text + kept) - text), text,
                       character_start(text + strlen(text) - kept));
    free(text);
    return result;
}

Shown shown(const char *bytes) {
    return shown_within(bytes, SIZE_MAX);
}

/* A place takes at most half of the room that the cause has left, so that further ones fit before it. */
static Shown place(const char *name) {
    const Cause *cause = noted_cause();
    return shown_within(name, (sizeof cause->text - strlen(cause->text)) / 2);
}

XStatus in_file(const char *path, XStatus status) {
    return status == XM_OK ? XM_OK : fail(status, "%s: %s", place(path).text, noted_cause()->text);
}

XStatus in_tensor(const char *name, XStatus status) {
    return status == XM_OK ? XM_OK : fail(status, "tensor \"%s\": %s", place(name).text, noted_cause()->text);
}

void note_absent(const char *name, const char *shard, bool shard_is_missing) {
    (void)in_tensor(name, shard_is_missing
                              ? in_file(shard, fail(XM_ERR_FILE, "it cannot be opened: %s", strerror(ENOENT)))
                              : fail(XM_ERR_FILE, "it is not in its shard, %s", shown(shard).text));
}

XStatus check_regular(mode_t mode) {
    if (!S_ISREG(mode))
        return fail(XM_ERR_FILE, "it is %s", S_ISDIR(mode) ? "a directory" : "not a regular file");
    return XM_OK;
}
