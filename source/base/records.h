/* Memory for the small records that every new tensor needs. Each thread keeps some that it has given back, so
 * a loop that has run once does not call malloc again. */
#ifndef XMEM_BASE_RECORDS_H
#define XMEM_BASE_RECORDS_H

#include <stdbool.h>
#include <stdlib.h>

enum { RECORD_GRAIN = 16, LARGEST_RECORD = 640 };

typedef struct Spare {
    struct Spare *next;
} Spare;

typedef struct {
    Spare *lists[LARGEST_RECORD / RECORD_GRAIN + 1];
    size_t room; /* for more bytes; none until the thread's end is watched */
    enum { UNWATCHED, KEEPING, NOT_KEEPING } state;
} Spares;

extern _Thread_local Spares spare_records;

/* In a shared library, finding a thread's variable takes a call, which GCC would make again at each use. */
static inline Spares *own_spares(void) {
    Spares *spares = &spare_records;
    __asm__("" : "+r"(spares));
    return spares;
}

/* The sizes fill malloc's chunks, which have a header of 8 bytes. */
static inline size_t record_size(size_t bytes) {
    return (bytes + 7) / RECORD_GRAIN * RECORD_GRAIN + 8;
}

/* NULL if there is no memory. */
static inline void *record_take(size_t bytes) {
    Spares *spares = own_spares();
    Spare **list = &spares->lists[record_size(bytes) / RECORD_GRAIN];
    Spare *spare = *list;
    if (!spare)
        return malloc(record_size(bytes));
    *list = spare->next;
    spares->room += record_size(bytes);
    return spare;
}

/* For a thread that lacks room: false if it keeps no records. One that does starts afresh, since those that
 * it has may be of sizes that it no longer needs. */
bool records_make_room(void);

/* By any thread, with the size that it was taken with. */
static inline void record_give(void *record, size_t bytes) {
    Spares *spares = own_spares();
    if (spares->room < record_size(bytes) && !records_make_room()) {
        free(record);
        return;
    }
    Spare **list = &spares->lists[record_size(bytes) / RECORD_GRAIN];
    ((Spare *)record)->next = *list;
    *list = record;
    spares->room -= record_size(bytes);
}

/* Frees what the calling thread has kept. */
void records_drop_spares(void);

#endif
