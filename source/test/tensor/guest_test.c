/* A framework in small: it keeps an address for each of its storages, and reads and writes there. */
#include "tensor/guest.h"

#include <string.h>

#include "tensor/snapshot.h"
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

static XMem *pool_of_guests(XMem *spill_to) {
    return extra_pool(test_device(), XM_POOL_OPTIONS(.limit = LIMIT, .spill_to = spill_to,
                                                     .placement = &recorder_new(test_pool())->allocator));
}

static XMem *pinned_over(XMem *disk) {
    return extra_pool(XM_CPU, XM_POOL_OPTIONS(.kind = XM_PINNED, .limit = LIMIT, .spill_to = disk));
}

static XMem *admit_all(Guest *guests, XMem *spill_to) {
    XMem *pool = pool_of_guests(spill_to);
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

static void read_between_uses(XMem *spill_to) {
    Guest *guests = test_buffer(COUNT * sizeof(Guest));
    XMem *pool = admit_all(guests, spill_to);
    for (int pass = 0; pass < 6; pass++) {
        for (size_t i = 0; i < COUNT; i++) {
            operate_on(&guests[i], i % 3 == 0 ? XM_READ_WRITE : XM_READ);
            check_guest(&guests[random_below(COUNT)]);
        }
        CHECK_OK(xm_pool_compact(spill_to));
        CHECK_OK(xm_pool_step(pool));
    }
    CHECK_BETWEEN(xm_pool_stat(pool, XM_PEAK_RESERVED_BYTES), 1, LIMIT);
    check_and_end_all(guests);
}

TEST(each_address_can_be_read_between_any_two_uses) {
    read_between_uses(pinned_pool());
}

TEST(each_address_can_be_read_in_any_tier) {
    read_between_uses(pinned_over(disk_pool(XM_POOL_OPTIONS(.limit = 16 * MIB))));
}

static void write_at_home(XMem *spill_to) {
    Guest *guests = test_buffer(COUNT * sizeof(Guest));
    XMem *pool = admit_all(guests, spill_to);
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

TEST(no_prefetch_overtakes_a_write_at_home) {
    write_at_home(pinned_pool());
}

TEST(no_tier_overtakes_a_write_on_the_disk) {
    write_at_home(pinned_over(disk_pool(XM_POOL_OPTIONS(.limit = 16 * MIB))));
}

TEST(all_can_be_lent_at_once_and_no_snapshot_sees_their_writes) {
    Guest *guests = test_buffer(COUNT * sizeof(Guest));
    Guest *before = test_buffer(COUNT * sizeof(Guest));
    XMem *host = pinned_over(disk_pool(XM_POOL_OPTIONS(.limit = 16 * MIB)));
    admit_all(guests, host);
    for (size_t i = 0; i < COUNT; i++) {
        before[i] = guests[i];
        before[i].tensor = NULL;
        if (i % 2 == 0)
            CHECK_MADE(before[i].tensor = tensor_snapshot(guests[i].tensor));
        CHECK_OK(guest_send_home(guests[i].tensor));
    }
    for (size_t i = 0; i < COUNT; i++)
        rewrite(&guests[i]);
    for (size_t i = 0; i < COUNT; i++) {
        guest_recall(guests[i].tensor);
        operate_on(&guests[i], XM_READ);
        if (before[i].tensor)
            CHECK_HOLDS(before[i].tensor, before[i].values, BYTES);
        xm_release(before[i].tensor);
    }
    CHECK_BETWEEN(xm_pool_stat(host, XM_PEAK_RESERVED_BYTES), 1, LIMIT);
    check_and_end_all(guests);
}

static void adopt_and_part(XMem *old_below, XMem *new_below) {
    Guest *old = test_buffer(COUNT * sizeof(Guest));
    Guest *young = test_buffer(COUNT * sizeof(Guest));
    admit_all(old, old_below);
    XMem *pool = pool_of_guests(new_below);
    for (size_t i = 0; i < COUNT; i++) {
        young[i] = old[i];
        CHECK_MADE(young[i].tensor = guest_adopt(pool, old[i].tensor, &young[i].watcher));
        CHECK(young[i].is_away);
    }
    CHECK_EQUAL(xm_pool_stat(pool, XM_PEAK_LIVE_BYTES), 0);
    for (int turn = 0; turn < 4 * COUNT; turn++) {
        operate_on(&(turn % 2 ? old : young)[random_below(COUNT)], turn % 3 ? XM_READ : XM_READ_WRITE);
        CHECK_OK(xm_pool_compact(new_below));
        check_guest(&old[random_below(COUNT)]);
        check_guest(&young[random_below(COUNT)]);
    }
    check_and_end_all(old);
    check_and_end_all(young);
}

TEST(another_pool_adopts_them_and_each_side_keeps_its_values) {
    XMem *disk = disk_pool(XM_POOL_OPTIONS(.limit = 16 * MIB));
    XMem *host = pinned_over(disk);
    adopt_and_part(host, host);
    adopt_and_part(host, pinned_over(disk));
    adopt_and_part(host, pinned_pool());
    adopt_and_part(pinned_pool(), disk);
}

TEST(tensors_of_a_pool_on_the_same_device_are_adopted) {
    Guest *guests = test_buffer(COUNT * sizeof(Guest));
    XMem *host = pinned_over(disk_pool(XM_POOL_OPTIONS(.limit = 16 * MIB)));
    XMem *loaded = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = LIMIT, .spill_to = host));
    XMem *pools[] = {pool_of_guests(loaded), pool_of_guests(host)};
    for (Guest *guest = guests; guest < guests + COUNT; guest++) {
        guest->watcher.moved = note_move;
        random_fill(guest->values, BYTES);
        XTensor *source = xm_from_host(loaded, XM_U8, XM_SHAPE(BYTES), guest->values);
        CHECK_MADE(source);
        CHECK_MADE(guest->tensor = guest_adopt(pools[0], source, &guest->watcher));
        xm_release(source);
    }
    for (Guest *guest = guests; guest < guests + COUNT; guest++)
        operate_on(guest, guest < guests + COUNT / 2 ? XM_READ_WRITE : XM_READ);
    for (Guest *guest = guests; guest < guests + COUNT; guest++) {
        Guest passing = *guest;
        CHECK_MADE(passing.tensor = guest_adopt(pools[1], guest->tensor, &passing.watcher));
        guest_end(guest->tensor);
        CHECK_MADE(guest->tensor = guest_adopt(pools[1], passing.tensor, &guest->watcher));
        guest_end(passing.tensor);
    }
    CHECK_EQUAL(xm_pool_stat(loaded, XM_LIVE_BYTES) + xm_pool_stat(loaded, XM_SPILLED_BYTES), 0);
    for (Guest *guest = guests; guest < guests + COUNT; guest++)
        operate_on(guest, XM_READ);
    check_and_end_all(guests);
}

static void check_read(const Guest *guest) {
    XTensor *copy = xm_empty(test_pool(), XM_U8, XM_SHAPE(BYTES));
    void *address = xm_lock(copy, XM_WRITE);
    CHECK_MADE(address);
    CHECK_OK(guest_read(guest->tensor, address));
    CHECK_OK(xm_unlock(copy));
    CHECK_HOLDS(copy, guest->values, BYTES);
    xm_release(copy);
}

TEST(a_failing_disk_refuses_a_loan_and_loses_nothing) {
    Guest *guests = test_buffer(COUNT * sizeof(Guest));
    admit_all(guests, pinned_over(disk_pool(XM_POOL_OPTIONS(.limit = 16 * MIB))));
    for (Guest *guest = guests; guest < guests + COUNT; guest++) {
        operate_on(guest, XM_READ_WRITE);
        disk_fail(DISK_WRITE_ERROR, 1, SIZE_MAX);
        CHECK_FAILS(REPORT(guest_send_home(guest->tensor)), XM_ERR_FILE, "cannot be written");
        check_read(&guests[random_below(COUNT)]);
        CHECK(disk_stop_failing());
        check_read(guest);
    }
    check_and_end_all(guests);
}

TEST(the_limit_falls_as_far_as_held_data_lets_it_and_rises_again) {
    Guest *guests = test_buffer(COUNT * sizeof(Guest));
    XMem *pool = admit_all(guests, pinned_pool());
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
