#include "base/records.h"

#include <pthread.h>

#include "base/sanitizer.h"
#include "base/size.h"

_Thread_local Spares spare_records;

void records_drop_spares(void) {
    for (size_t list = 0; list < COUNT_OF(spare_records.lists); list++)
        while (spare_records.lists[list])
            free(record_take(list * RECORD_GRAIN + 1));
    spare_records.room = 0;
    spare_records.watched = false;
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
bool records_begin_keeping(void) {
    if (spare_records.watched)
        return false;
    spare_records.watched = true;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_thread_exits);
    if (sanitizer_is_present() || pthread_setspecific(thread_exit, &spare_records) != 0)
        return false;
    spare_records.room = MIB;
    return true;
}
