#include "base/records.h"

#include "base/sanitizer.h"
#include "base/size.h"
#include "base/thread.h"

_Thread_local Spares spare_records;

static void free_spares(void) {
    for (size_t list = 0; list < COUNT_OF(spare_records.lists); list++)
        while (spare_records.lists[list])
            free(record_take(list * RECORD_GRAIN + 1));
}

void records_drop_spares(void) {
    free_spares();
    spare_records.room = 0;
    spare_records.state = UNWATCHED;
}

static void end_thread(void *unused) {
    (void)unused;
    records_drop_spares();
}

static ExitHook exit_hook = {end_thread, PTHREAD_ONCE_INIT};

/* A sanitizer has to see each record freed, to tell of one that is used afterwards. */
bool records_make_room(void) {
    if (spare_records.state == UNWATCHED)
        spare_records.state = !sanitizer_is_present() && at_thread_exit(&exit_hook) ? KEEPING : NOT_KEEPING;
    if (spare_records.state == NOT_KEEPING)
        return false;
    free_spares();
    spare_records.room = MIB;
    return true;
}
