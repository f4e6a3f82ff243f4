/* The simulated device is only of use while it is as late and as strict as it claims. */
#include "test/sim/sim.h"

#include <string.h>

#include "device/device.h"
#include "test/harness.h"

SUITE("sim/device", ON_SIM);

enum { BYTES = 4096 };

static bool has_faulted(const char *words) {
    const char *fault = sim_take_fault();
    return fault && strstr(fault, words);
}

static const Device *device(void) {
    return device_find(test_device());
}

static Queue default_queue(void) {
    return (Queue){device(), NULL};
}

static char *allocate(void) {
    void *memory = NULL;
    CHECK_OK(sim_backend.allocate(device(), BYTES, &memory));
    return memory;
}

static char *pinned_buffer(void) {
    char *memory = test_buffer(2 * (size_t)BYTES);
    CHECK_OK(sim_backend.pin(device(), memory, BYTES));
    return memory;
}

static XStatus upload(Queue queue, Piece piece) {
    return sim_backend.copy(queue, device(), device_host(), piece);
}

static uint8_t first_byte(Queue queue, const char *memory) {
    uint8_t byte = 0;
    CHECK_OK(sim_backend.copy(queue, device_host(), device(), (Piece){(char *)&byte, memory, 1}));
    return byte;
}

TEST(a_stream_sees_garbage_until_it_waits_for_the_one_that_wrote) {
    char *memory = allocate();
    Queue writer = {device()};
    void *event = NULL;
    CHECK_OK(sim_backend.stream_create(device(), &writer.handle));
    CHECK_OK(sim_backend.event_create(device(), &event));
    CHECK_OK(sim_backend.fill(writer, memory, 0, BYTES));
    CHECK_OK(sim_backend.event_wait(default_queue(), event));
    CHECK_OK(sim_backend.event_record(writer, event));
    sim_backend.stream_destroy(writer);
    CHECK(first_byte(default_queue(), memory) != 0);

    CHECK_OK(sim_backend.event_wait(default_queue(), event));
    CHECK_EQUAL(first_byte(default_queue(), memory), 0);

    CHECK_EQUAL(sim_backend.fill(writer, memory, 0, BYTES), XM_ERR_DEVICE);
    CHECK(has_faulted("destroyed"));
    sim_backend.release(device(), memory, BYTES);
}

TEST(an_event_passes_only_after_many_questions) {
    char *memory = allocate();
    void *event = NULL;
    CHECK_OK(sim_backend.event_create(device(), &event));
    CHECK_OK(sim_backend.fill(default_queue(), memory, 0, BYTES));
    CHECK_OK(sim_backend.event_record(default_queue(), event));
    int refusals = 0;
    while (refusals < 1000 && !sim_backend.event_passed(device(), event))
        refusals++;
    CHECK_BETWEEN(refusals, 5, 100);
    CHECK_EQUAL(sim_pending_work(), 0);
    sim_backend.release(device(), memory, BYTES);
}

TEST(pinned_memory_is_read_late_and_pageable_memory_at_once) {
    char *memory = allocate();
    char *pinned = pinned_buffer();
    char *pageable = pinned + BYTES;

    CHECK_OK(upload(default_queue(), (Piece){memory, pinned, BYTES}));
    pinned[0] = 7;
    CHECK_EQUAL(first_byte(default_queue(), memory), 7);

    CHECK_OK(upload(default_queue(), (Piece){memory, pageable, BYTES}));
    pageable[0] = 9;
    CHECK_EQUAL(first_byte(default_queue(), memory), 0);

    sim_backend.unpin(device(), pinned);
    sim_backend.release(device(), memory, BYTES);
}

TEST(misuse_of_pinned_memory_is_a_fault) {
    char *memory = allocate();
    char *pinned = pinned_buffer();
    size_t launches = 0;

    CHECK_EQUAL(sim_backend.pin(device(), pinned + BYTES - 1, 8), XM_ERR_DEVICE);
    CHECK(has_faulted("pin of"));
    CHECK_EQUAL(upload(default_queue(), (Piece){memory, pinned + 1, BYTES}), XM_ERR_DEVICE);
    CHECK(has_faulted("one registration"));
    CHECK_EQUAL(upload(default_queue(), (Piece){memory + 1, pinned, BYTES}), XM_ERR_DEVICE);
    CHECK(has_faulted("not mapped"));
    CHECK_EQUAL(sim_backend.gather(default_queue(), &(Piece){memory, pinned + BYTES, 8}, 1, true, &launches),
                XM_ERR_DEVICE);
    CHECK(has_faulted("one registration"));

    CHECK_OK(upload(default_queue(), (Piece){memory, pinned, BYTES}));
    sim_backend.unpin(device(), pinned);
    sim_backend.release(device(), memory, BYTES);
    CHECK(has_faulted("unpin"));
}

TEST(unmapping_does_not_wait_and_releasing_does) {
    size_t page = device()->page;
    char *range = sim_backend.reserve(device(), 4 * page);
    CHECK_MADE(range);
    CHECK_OK(sim_backend.map(device(), range + page, 2 * page, page));
    CHECK_OK(sim_backend.fill(default_queue(), range + 2 * page - 8, 0, 16));
    sim_backend.unmap(device(), range + 2 * page, page, page);
    CHECK_OK(sim_backend.stream_sync(default_queue()));
    CHECK(has_faulted("not mapped"));
    sim_backend.unmap(device(), range + page, page, page);
    sim_backend.unreserve(device(), range, 4 * page);

    char *memory = allocate();
    CHECK_OK(sim_backend.fill(default_queue(), memory, 0, BYTES));
    sim_backend.release(device(), memory, BYTES);
    CHECK_EQUAL(sim_pending_work(), 0);
}

TEST(the_nth_call_of_the_chosen_kinds_fails_once) {
    sim_fail_nth(1U << SIM_SYNC, 2);
    CHECK_OK(sim_backend.stream_sync(default_queue()));
    CHECK_OK(sim_backend.device_sync(device()));
    CHECK_EQUAL(sim_backend.stream_sync(default_queue()), XM_ERR_DEVICE);
    CHECK_OK(sim_backend.stream_sync(default_queue()));
    CHECK(sim_stop_failing());
    CHECK(!sim_stop_failing());
}

TEST(a_stream_that_is_being_captured_takes_no_work_and_no_event) {
    char *memory = allocate();
    void *event = NULL;
    CHECK_OK(sim_backend.event_create(device(), &event));
    sim_set_capturing(default_queue(), true);
    CHECK(sim_backend.is_capturing(default_queue()));
    CHECK_EQUAL(sim_backend.fill(default_queue(), memory, 0, BYTES), XM_ERR_DEVICE);
    CHECK(has_faulted("captured"));
    CHECK_EQUAL(sim_backend.event_record(default_queue(), event), XM_ERR_DEVICE);
    CHECK(has_faulted("captured"));
    CHECK_EQUAL(sim_backend.device_sync(device()), XM_ERR_DEVICE);
    CHECK(has_faulted("captured"));

    sim_set_capturing(default_queue(), false);
    CHECK_OK(sim_backend.fill(default_queue(), memory, 0, BYTES));
    sim_backend.release(device(), memory, BYTES);
}
