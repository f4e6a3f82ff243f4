/* Functions of libraries that may or may not be in the process. */
#ifndef XMEM_BASE_SYMBOL_H
#define XMEM_BASE_SYMBOL_H

#include <dlfcn.h>

/* Sets a pointer to a function, or to NULL. ISO C lacks the conversion that POSIX asks for. */
#define FIND_FUNCTION(pointer, library, name) \
    ((pointer) = __extension__(__typeof__(pointer)) dlsym(library, name))

#endif
