/* The C library's allocators, as the linker's --wrap hands them to us. */
#include <stdatomic.h>
#include <stdlib.h>

#include "base/records.h"
#include "test/harness.h"

void *__real_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t bytes);
void *__real_realloc(void *memory, size_t bytes);
void *__real_aligned_alloc(size_t alignment, size_t bytes);
void *__wrap_malloc(size_t bytes);
void *__wrap_calloc(size_t count, size_t bytes);
void *__wrap_realloc(void *memory, size_t bytes);
void *__wrap_aligned_alloc(size_t alignment, size_t bytes);

/* Relaxed, so that ThreadSanitizer does not take an allocation for an order between threads. */
static atomic_size_t allocations, doomed;

static bool next_one_fails(void) {
    size_t number = atomic_fetch_add_explicit(&allocations, 1, memory_order_relaxed) + 1;
    return number == atomic_load_explicit(&doomed, memory_order_relaxed);
}

void *__wrap_malloc(size_t bytes) {
    return next_one_fails() ? NULL : __real_malloc(bytes);
}

void *__wrap_calloc(size_t count, size_t bytes) {
    return next_one_fails() ? NULL : __real_calloc(count, bytes);
}

void *__wrap_realloc(void *memory, size_t bytes) {
    return next_one_fails() ? NULL : __real_realloc(memory, bytes);
}

void *__wrap_aligned_alloc(size_t alignment, size_t bytes) {
    return next_one_fails() ? NULL : __real_aligned_alloc(alignment, bytes);
}

void *uncounted_alloc(size_t bytes) {
    void *memory = __real_calloc(1, max_size(bytes, 1));
    if (!memory) {
        fprintf(stderr, "the tests cannot allocate %zu bytes\n", bytes);
        abort();
    }
    return memory;
}

size_t malloc_count(void) {
    return atomic_load_explicit(&allocations, memory_order_relaxed);
}

void malloc_fail_nth(size_t n) {
    records_drop_spares();
    atomic_store(&doomed, n == 0 ? 0 : malloc_count() + n);
}

bool malloc_stop_failing(void) {
    size_t number = atomic_exchange(&doomed, 0);
    return number != 0 && number <= malloc_count();
}
