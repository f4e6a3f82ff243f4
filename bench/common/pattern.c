#include "pattern.h"

#include <stdatomic.h>
#include <string.h>

#include "fail.h"
#include "host.h"

enum { WORD = sizeof(uint64_t), GRAIN = 1 << 20 };

/* One pass over a list. `visit` returns whether the bytes, which start at word `first`, are now right. */
typedef struct {
    const List *list;
    void *const *addresses;
    size_t version;
    bool (*visit)(uint64_t *words, size_t bytes, size_t first);
    atomic_size_t wrong; /* the number of a tensor with wrong bytes, counted from 1 */
} Pass;

static uint64_t word_at(size_t index) {
    return (index + 1) * 0x9E3779B97F4A7C15U; /* an odd factor permutes the words */
}

static bool write_words(uint64_t *words, size_t bytes, size_t first) {
    size_t count = bytes / WORD;
    for (size_t i = 0; i < count; i++)
        words[i] = word_at(first + i);
    uint64_t last = word_at(first + count);
    memcpy(words + count, &last, bytes % WORD);
    return true;
}

static bool check_words(uint64_t *words, size_t bytes, size_t first) {
    size_t count = bytes / WORD;
    uint64_t difference = 0;
    for (size_t i = 0; i < count; i++)
        difference |= words[i] ^ word_at(first + i);
    uint64_t last = word_at(first + count);
    return difference == 0 && memcmp(words + count, &last, bytes % WORD) == 0;
}

static size_t first_entry_ending_after(const List *list, size_t offset) {
    size_t low = 0;
    size_t high = list->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (list->entries[middle].offset + list->entries[middle].bytes <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Visits what would lie from `begin` to `end` if the list were packed. */
static void visit_part(void *context, size_t begin, size_t end) {
    Pass *pass = context;
    const List *list = pass->list;
    for (size_t i = first_entry_ending_after(list, begin); i < list->count; i++) {
        const Entry *entry = &list->entries[i];
        if (entry->offset >= end)
            break;
        size_t from = entry->offset > begin ? entry->offset : begin;
        size_t to = entry->offset + entry->bytes < end ? entry->offset + entry->bytes : end;
        uint64_t *words = (uint64_t *)pass->addresses[i] + (from - entry->offset) / WORD;
        if (!pass->visit(words, to - from, pass->version + from / WORD))
            atomic_store(&pass->wrong, i + 1);
    }
}

size_t pattern_next_version(void) {
    static size_t version;
    version = (version + 1) % PATTERN_VERSIONS;
    return version;
}

void pattern_write(const List *list, void *const *addresses, size_t version) {
    Pass pass = {list, addresses, version, write_words};
    host_parallel_for(list->span, GRAIN, visit_part, &pass);
}

void pattern_check(const List *list, void *const *addresses, size_t version, const char *mover) {
    Pass pass = {list, addresses, version, check_words};
    host_parallel_for(list->span, GRAIN, visit_part, &pass);
    size_t wrong = atomic_load(&pass.wrong);
    if (wrong)
        fail("%s: wrong bytes in tensor %zu of %zu after %s", list->name, wrong, list->count, mover);
}
