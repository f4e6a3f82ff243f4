/* A framework in small: it keeps an address for each of its storages, and reads and writes there. */
#include "tensor/guest.h"

#include <string.h>

#include "test/support/recorder.h"

SUITE("tensor/guest", ON_ALL);

enum { COUNT = 12, BYTES = 4096, LIMIT = 4 * BYTES };

typedef struct {
    Watcher watcher;
    XTensor *tensor;
    char *address;
    bool is_away;
    char values[BYTES];
} Guest;

static void note_move(Watcher *watcher, char *address, bool is_away) {
    ((Guest *)watcher)->address = address;
    ((Guest *)watcher)->is_away = is_away;
}

/* Through its address alone. */
static XTensor *look_at(const Guest *guest) {
    if (guest->is_away)
        CHECK_OK(xm_sync(test_device()));
    return xm_wrap(guest->is_away ? XM_CPU : test_device(), XM_U8, XM_SHAPE(BYTES), NULL, guest->address,
                   NULL, NULL);
}

static void check_guest(const Guest *guest) {
    XTensor *view = look_at(guest);
    CHECK_HOLDS(view, guest->values, BYTES);
    xm_release(view);
}

static void rewrite(Guest *guest) {
    XTensor *view = look_at(guest);
    random_fill(guest->values, BYTES);
    CHECK_OK(xm_write(view, guest->values, BYTES));
    xm_release(view);
}

static void operate_on(Guest *guest, XAccess access) {
    XStream *stream = stream_current(tensor_device(guest->tensor));
    Use use = {guest->tensor, access};
    CHECK_OK(guests_acquire(&use, 1, stream, BYTES));
    guest->address = guest->address ? guest->address : use.data;
    CHECK(guest->address == use.data && !guest->is_away);
    if (access & XM_WRITE)
        rewrite(guest);
    uses_release(&use, 1, stream);
}

static XMem *admit_all(Guest *guests) {
    XMem *pool =
        extra_pool(test_device(), XM_POOL_OPTIONS(.limit = LIMIT, .spill_to = pinned_pool(),
                                                  .placement = &recorder_new(test_pool())->allocator));
    for (Guest *guest = guests; guest < guests + COUNT; guest++) {
        guest->watcher.moved = note_move;
        CHECK_MADE(guest->tensor = guest_admit(pool, BYTES, &guest->watcher));
        operate_on(guest, XM_WRITE);
    }
    return pool;
}

static void check_and_end_all(Guest *guests) {
    for (Guest *guest = guests; guest < guests + COUNT; guest++) {
        check_guest(guest);
        guest_end(guest->tensor);
    }
}

TEST(each_address_can_be_read_between_any_two_uses) {
    Guest *guests = test_buffer(COUNT * sizeof(Guest));
    XMem *pool = admit_all(guests);
    for (int pass = 0; pass < 6; pass++) {
        for (size_t i = 0; i < COUNT; i++) {
            operate_on(&guests[i], i % 3 == 0 ? XM_READ_WRITE : XM_READ);
            check_guest(&guests[random_below(COUNT)]);
        }
        CHECK_OK(xm_pool_compact(pinned_pool()));
        CHECK_OK(xm_pool_step(pool));
    }
    CHECK_BETWEEN(xm_pool_stat(pool, XM_PEAK_RESERVED_BYTES), 1, LIMIT);
    check_and_end_all(guests);
}

TEST(no_prefetch_overtakes_a_write_at_home) {
    Guest *guests = test_buffer(COUNT * sizeof(Guest));
    XMem *pool = admit_all(guests);
    for (int pass = 0; pass < 8; pass++) {
        Guest *lent = &guests[1 + random_below(COUNT - 1)];
        CHECK_OK(guest_send_home(lent->tensor));
        CHECK(lent->is_away);
        for (Guest *guest = guests; guest < guests + COUNT; guest++) {
            if (guest == lent) {
                rewrite(lent);
                guest_recall(lent->tensor);
            }
            operate_on(guest, XM_READ);
        }
        check_guest(lent);
        CHECK_OK(xm_pool_step(pool));
    }
    check_and_end_all(guests);
}

TEST(the_limit_falls_as_far_as_held_data_lets_it_and_rises_again) {
    Guest *guests = test_buffer(COUNT * sizeof(Guest));
    XMem *pool = admit_all(guests);
    Use use = {guests->tensor, XM_READ};
    CHECK_OK(guests_acquire(&use, 1, stream_current(pool_device(pool)), 0));
    CHECK_FAILS(REPORT(guest_send_home(guests->tensor)), XM_ERR_IN_USE, "using");
    CHECK_EQUAL(guests_set_limit(pool, 1), BYTES);
    uses_cancel(&use, 1);

    CHECK_EQUAL(guests_set_limit(pool, (size_t)COUNT * BYTES), COUNT * BYTES);
    for (Guest *guest = guests; guest < guests + COUNT; guest++)
        operate_on(guest, XM_READ);
    CHECK_EQUAL(xm_pool_stat(pool, XM_SPILLED_BYTES), 0);
    check_and_end_all(guests);
}
