/* Switches in the environment. */
#ifndef XMEM_BASE_ENVIRONMENT_H
#define XMEM_BASE_ENVIRONMENT_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* Any value but "" and "0" turns one on. A privileged program has none. */
static inline bool environment_asks_for(const char *name) {
    const char *value = secure_getenv(name);
    return value && *value && strcmp(value, "0") != 0;
}

#endif
