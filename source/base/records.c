#include "base/records.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>

#include "base/sanitizer.h"

enum { GRAIN = 16, SIZES = LARGEST_RECORD / GRAIN + 1, MOST_SPARE_BYTES = 1 << 20 };

typedef struct Spare {
    struct Spare *next;
} Spare;

static _Thread_local struct {
    Spare *lists[SIZES];
    size_t room; /* for more bytes; none until the thread's end is watched */
    bool watched;
} spares;

/* These sizes fill malloc's chunks, which have a header of 8 bytes. */
static size_t list_for(size_t bytes) {
    return (bytes + 7) / GRAIN;
}

static size_t bytes_of(size_t list) {
    return list * GRAIN + 8;
}

void *record_take(size_t bytes) {
    size_t list = list_for(bytes);
    Spare *spare = spares.lists[list];
    if (!spare)
        return malloc(bytes_of(list));
    spares.lists[list] = spare->next;
    spares.room += bytes_of(list);
    return spare;
}

void records_drop_spares(void) {
    for (size_t list = 0; list < SIZES; list++)
        while (spares.lists[list])
            free(record_take(bytes_of(list)));
    spares.room = 0;
    spares.watched = false;
}

static pthread_key_t thread_exit;

static void end_thread(void *unused) {
    (void)unused;
    records_drop_spares();
}

static void watch_thread_exits(void) {
    pthread_key_create(&thread_exit, end_thread);
}

/* A sanitizer has to see each record freed, to tell of a handle that is used after its release. */
static void begin_keeping(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_thread_exits);
    spares.watched = true;
    if (!sanitizer_is_present() && pthread_setspecific(thread_exit, &spares) == 0)
        spares.room = MOST_SPARE_BYTES;
}

void record_give(void *record, size_t bytes) {
    size_t list = list_for(bytes);
    if (!spares.watched)
        begin_keeping();
    if (spares.room < bytes_of(list)) {
        free(record);
        return;
    }
    Spare *spare = record;
    spare->next = spares.lists[list];
    spares.lists[list] = spare;
    spares.room -= bytes_of(list);
}
