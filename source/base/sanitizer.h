/* Telling AddressSanitizer and Valgrind which memory a program may touch. Either is found at run time, so a
 * plain build of the library serves a sanitized program. */
#ifndef XMEM_BASE_SANITIZER_H
#define XMEM_BASE_SANITIZER_H

#include <stdbool.h>
#include <stddef.h>

bool sanitizer_is_present(void);

/* Allowed memory holds no defined values yet. */
void sanitizer_allow(const void *memory, size_t bytes);
void sanitizer_forbid(const void *memory, size_t bytes);

#endif
