/* Symbolic links at the path of an output. */
#ifndef XMEM_BASE_LINK_H
#define XMEM_BASE_LINK_H

#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* An output takes the place of a link, since the target may be a blob that others share. But a link such as
 * /dev/stdout or /dev/fd/3 is the system's name for an open file, and is followed. */
static inline bool link_names_open_file(const char *path) {
    static const char processes[] = "/proc/";
    char start[sizeof processes] = "";
    struct stat link;
    struct stat own;
    return readlink(path, start, strlen(processes)) > 0 &&
           (strcmp(start, processes) == 0 ||
            (lstat(path, &link) == 0 && lstat("/proc/self", &own) == 0 && link.st_dev == own.st_dev));
}

#endif
