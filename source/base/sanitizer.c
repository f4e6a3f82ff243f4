#include "base/sanitizer.h"

#if __has_include(<valgrind/memcheck.h>)
#include <valgrind/memcheck.h>
#else
#define RUNNING_ON_VALGRIND 0
#define VALGRIND_MAKE_MEM_UNDEFINED(memory, bytes) 0
#define VALGRIND_MAKE_MEM_NOACCESS(memory, bytes) 0
#endif

/* NULL unless the program has AddressSanitizer's runtime. */
__attribute__((weak)) void asan_poison(const volatile void *memory,
                                       size_t bytes) __asm__("__asan_poison_memory_region");
__attribute__((weak)) void asan_unpoison(const volatile void *memory,
                                         size_t bytes) __asm__("__asan_unpoison_memory_region");

bool sanitizer_is_present(void) {
    return asan_poison || RUNNING_ON_VALGRIND;
}

void sanitizer_allow(const void *memory, size_t bytes) {
    if (asan_unpoison)
        asan_unpoison(memory, bytes);
    (void)VALGRIND_MAKE_MEM_UNDEFINED(memory, bytes);
}

void sanitizer_forbid(const void *memory, size_t bytes) {
    if (asan_poison)
        asan_poison(memory, bytes);
    (void)VALGRIND_MAKE_MEM_NOACCESS(memory, bytes);
}
