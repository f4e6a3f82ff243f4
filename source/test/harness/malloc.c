/* The C library's allocators, as the linker's --wrap hands them to us. */
#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/records.h"
#include "test/harness.h"

void *__real_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t bytes);
void *__real_realloc(void *memory, size_t bytes);
void *__real_aligned_alloc(size_t alignment, size_t bytes);
void __real_free(void *memory);
void *__wrap_malloc(size_t bytes);
void *__wrap_calloc(size_t count, size_t bytes);
void *__wrap_realloc(void *memory, size_t bytes);
void *__wrap_aligned_alloc(size_t alignment, size_t bytes);
void __wrap_free(void *memory);

/* Relaxed, so that ThreadSanitizer does not take an allocation for an order between threads. */
static atomic_size_t allocations, doomed, held_bytes;

static _Thread_local size_t own_allocations, own_doomed;

static bool next_one_fails(void) {
    size_t number = atomic_fetch_add_explicit(&allocations, 1, memory_order_relaxed) + 1;
    return ++own_allocations == own_doomed || number == atomic_load_explicit(&doomed, memory_order_relaxed);
}

static void *hold(void *memory) {
    atomic_fetch_add_explicit(&held_bytes, malloc_usable_size(memory), memory_order_relaxed);
    return memory;
}

static void let_go(size_t bytes) {
    atomic_fetch_sub_explicit(&held_bytes, bytes, memory_order_relaxed);
}

void *__wrap_malloc(size_t bytes) {
    return next_one_fails() ? NULL : hold(__real_malloc(bytes));
}

void *__wrap_calloc(size_t count, size_t bytes) {
    return next_one_fails() ? NULL : hold(__real_calloc(count, bytes));
}

void *__wrap_realloc(void *memory, size_t bytes) {
    size_t before = malloc_usable_size(memory);
    void *moved = next_one_fails() ? NULL : hold(__real_realloc(memory, bytes));
    let_go(moved ? before : 0);
    return moved;
}

void *__wrap_aligned_alloc(size_t alignment, size_t bytes) {
    return next_one_fails() ? NULL : hold(__real_aligned_alloc(alignment, bytes));
}

void __wrap_free(void *memory) {
    let_go(malloc_usable_size(memory));
    __real_free(memory);
}

void *lasting_alloc(size_t bytes) {
    void *memory = __real_calloc(1, max_size(bytes, 1));
    if (!memory) {
        fprintf(stderr, "the tests cannot allocate %zu bytes\n", bytes);
        abort();
    }
    return memory;
}

void *uncounted_alloc(size_t bytes) {
    return hold(lasting_alloc(bytes));
}

size_t malloc_held_bytes(void) {
    return atomic_load_explicit(&held_bytes, memory_order_relaxed);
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

void malloc_fail_own_nth(size_t n) {
    records_drop_spares();
    own_doomed = n == 0 ? 0 : own_allocations + n;
}

bool malloc_stop_failing_own(void) {
    bool reached = own_doomed != 0 && own_doomed <= own_allocations;
    own_doomed = 0;
    return reached;
}
