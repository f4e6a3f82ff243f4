#include "base/resident.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

/* The file counts pages: all that have addresses, the resident ones, and of those the mapped ones. */
Resident resident_read(void) {
    char text[128] = "";
    int descriptor = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return (Resident){0};
    ssize_t length = read(descriptor, text, sizeof text - 1);
    close(descriptor);
    if (length <= 0)
        return (Resident){0};
    char *rest = text;
    (void)strtoull(rest, &rest, 10);
    size_t resident = strtoull(rest, &rest, 10);
    size_t mapped = strtoull(rest, &rest, 10);
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    return (Resident){(resident - mapped) * page, mapped * page};
}
