#include "base/records.h"

#include "base/sanitizer.h"
#include "base/size.h"
#include "base/thread.h"

_Thread_local Spares spare_records;

void records_drop_spares(void) {
    for (size_t list = 0; list < COUNT_OF(spare_records.lists); list++)
        while (spare_records.lists[list])
            free(record_take(list * RECORD_GRAIN + 1));
    spare_records.room = 0;
    spare_records.watched = false;
}

static void end_thread(void *unused) {
    (void)unused;
    records_drop_spares();
}

static Farewell farewell = {end_thread, PTHREAD_ONCE_INIT};

/* A sanitizer has to see each record freed, to tell of a handle that is used after its release. */
bool records_begin_keeping(void) {
    if (spare_records.watched)
        return false;
    spare_records.watched = true;
    if (sanitizer_is_present() || !at_thread_exit(&farewell))
        return false;
    spare_records.room = MIB;
    return true;
}
