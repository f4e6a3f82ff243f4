/* Schedules for random passes, played against a plain count of the bytes at each moment. */
#include "schedule/load.h"
#include "schedule/schedule.h"
#include "test/harness.h"

SUITE("spill/schedule", ON_CPU);

TEST(the_load_agrees_with_an_array) {
    for (size_t moments = 1; moments < 40; moments++) {
        int64_t plain[40] = {0};
        Load load;
        CHECK(load_begin(&load, moments));
        for (int round = 0; round < 60; round++) {
            size_t begin = random_below(2 * moments);
            Stretch stretch = {begin, begin + random_below(moments + 1)};
            int64_t bytes = random_between(-99, 99);
            int64_t peak = INT64_MIN;
            for (size_t moment = stretch.begin; moment < stretch.end; moment++) {
                peak = plain[moment % moments] > peak ? plain[moment % moments] : peak;
                plain[moment % moments] += bytes;
            }
            CHECK_EQUAL(load_peak(&load, stretch), peak);
            load_add(&load, stretch, bytes);
        }
        load_end(&load);
    }
}

enum { BUFFERS = 200, MOMENTS = 3 * BUFFERS };

/* Each buffer is used once in each third of the pass, in an order that differs a little from third to third.
 */
static void make_pass(Visit *visits, uint32_t *buffer_at, size_t *total) {
    uint32_t moments[BUFFERS][3];
    for (uint32_t moment = 0; moment < MOMENTS; moment++) {
        uint32_t other = moment - (uint32_t)random_below(min_size(moment % BUFFERS, 5) + 1);
        buffer_at[moment] = other == moment ? 0 : buffer_at[other];
        buffer_at[other] = moment % BUFFERS;
    }
    for (uint32_t moment = 0; moment < MOMENTS; moment++)
        moments[buffer_at[moment]][moment / BUFFERS] = moment;
    for (size_t buffer = 0; buffer < BUFFERS; buffer++) {
        size_t bytes = 1000 + random_below(1000);
        *total += bytes;
        for (int third = 0; third < 3; third++) {
            uint32_t moment = moments[buffer][third];
            visits[moment] = (Visit){bytes, moment, moment, .next = moments[buffer][(third + 1) % 3],
                                     .changes = buffer % 2 == 0};
        }
    }
}

TEST(a_schedule_keeps_its_budget_and_has_all_back_in_time) {
    for (size_t tenths = 4; tenths <= 10; tenths++) {
        Visit visits[MOMENTS];
        uint32_t buffer_at[MOMENTS];
        size_t total = 0;
        make_pass(visits, buffer_at, &total);
        size_t budget = total * tenths / 10;
        Schedule schedule;
        CHECK(schedule_make(&schedule, visits, MOMENTS, (Budget){budget}));
        CHECK_EQUAL(schedule.fetch_count == 0, tenths == 10);

        bool away[BUFFERS] = {false};
        size_t present = total;
        size_t peak = 0;
        const Fetch *fetch = NULL;
        for (size_t time = 0; time < 2 * (size_t)MOMENTS; time++) {
            size_t moment = time % MOMENTS;
            CHECK(!away[buffer_at[moment]]);
            peak = time >= MOMENTS ? max_size(peak, present) : 0;
            away[buffer_at[moment]] = schedule.leaves[moment];
            present -= schedule.leaves[moment] ? visits[moment].bytes : 0;
            for (fetch = moment == 0 ? schedule.fetches : fetch;
                 fetch < schedule.fetches + schedule.fetch_count && fetch->moment == moment; fetch++) {
                CHECK_EQUAL((moment + fetch->wait) % MOMENTS, fetch->visit);
                present += away[buffer_at[fetch->visit]] ? visits[fetch->visit].bytes : 0;
                away[buffer_at[fetch->visit]] = false;
            }
        }
        CHECK_BETWEEN(peak, budget * 3 / 4, budget);
        schedule_free(&schedule);
    }
}

/* The bytes that a pass fetches, if it reads each buffer once, with so much other work for each byte. */
static size_t fetched_by_reading(size_t budget, size_t work_a_byte, uint32_t *least_wait) {
    Visit visits[BUFFERS];
    for (uint32_t i = 0; i < BUFFERS; i++)
        visits[i] = (Visit){1000, i, i, .next = i, .work = 1000 * work_a_byte};
    Schedule schedule;
    CHECK(schedule_make(&schedule, visits, BUFFERS, (Budget){budget}));
    *least_wait = UINT32_MAX;
    for (const Fetch *fetch = schedule.fetches; fetch < schedule.fetches + schedule.fetch_count; fetch++)
        *least_wait = fetch->wait < *least_wait ? fetch->wait : *least_wait;
    size_t bytes = 1000 * schedule.fetch_count;
    schedule_free(&schedule);
    return bytes;
}

TEST(a_pass_that_only_reads_fetches_little_more_than_it_must_and_still_looks_ahead) {
    const size_t budget = 1000 * BUFFERS / 4;
    for (size_t work_a_byte = 0; work_a_byte <= 16; work_a_byte += 16) {
        uint32_t least_wait = 0;
        CHECK_BETWEEN(fetched_by_reading(budget, work_a_byte, &least_wait), 3 * budget,
                      3 * budget * 104 / 100);
        CHECK(least_wait >= 2);
    }
}
