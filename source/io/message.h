/* Messages about files, whose names and contents may hold any bytes. */
#ifndef XMEM_IO_MESSAGE_H
#define XMEM_IO_MESSAGE_H

#include <errno.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"

/* Printable, and without its middle if it is long. */
typedef struct {
    char text[160];
} Shown;
Shown shown(const char *bytes);

/* Each passes a status on, and if that is a failure, says before the noted cause where it arose. */
XStatus in_file(const char *path, XStatus status);
XStatus in_tensor(const char *name, XStatus status);

/* XM_ERR_FILE, for a tensor that is not where an index says. */
void note_absent(const char *name, const char *shard, bool shard_is_missing);
#define fail_absent(name, shard, shard_is_missing) \
    (note_absent(name, shard, shard_is_missing), (XStatus)XM_ERR_FILE)

/* XM_ERR_FILE, saying what it is instead, unless the mode is that of a regular file. */
XStatus check_regular(mode_t mode);

/* XM_ERR_FILE, as "it cannot be `action`", with errno's text. */
#define fail_system(action) fail(XM_ERR_FILE, "it cannot be %s: %s", action, strerror(errno))

#endif
