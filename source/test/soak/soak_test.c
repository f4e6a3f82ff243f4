/* The soak: threads run random actions on shared pools, under faults, against the model. It goes in rounds,
 * each on new threads and ending at rest. --calls and --seconds choose its length. */
#include "base/clock.h"
#include "test/soak/actor.h"
#include "test/soak/holdings.h"
#include "test/support/sample.h"

SUITE("soak", ON_ALL);

enum {
    MOST_THREADS = 4,
    ROUND_CALLS = 2000, /* of each thread */
    USUAL_CALLS = 24000,
    MOST_EXTRA_ROUNDS = 40,
    BAND_ROWS = 9,
    BAND_COLUMNS = 51,
    MOST_POOLS = HOMES + 2 * MOST_THREADS + 6
};

#define LOOP_LIMIT (32 * KIB)

typedef struct {
    World world;
    Actor actors[MOST_THREADS];
    Tally tallies[MOST_THREADS];
    size_t threads;
    XMem *pools[MOST_POOLS]; /* all that the soak touches */
    size_t pool_count;
    uint64_t start;
} Soak;

/* ---- setting up ---- */

static XMem *add_pool(Soak *soak, XMem *pool) {
    return soak->pools[soak->pool_count++] = pool;
}

static Soak *soak_new(size_t threads) {
    Soak *soak = test_buffer(sizeof *soak);
    World *world = &soak->world;
    pthread_mutex_init(&world->mail_lock, NULL);
    XMem *disk = add_pool(soak, disk_pool(NULL));
    homes_make(world->homes, disk);
    for (size_t i = 0; i < HOMES; i++)
        add_pool(soak, world->homes[i].pool);
    for (size_t i = 0; i < threads; i++) {
        XMem *to = world->homes[(PINNED + i / 2) % PLACES].pool;
        if (i % 4 == 1)
            to = add_pool(soak,
                          extra_pool(XM_CPU, XM_POOL_OPTIONS(.limit = LOOP_LIMIT / 4, .spill_to = disk)));
        if (i % 4 == 3)
            to = disk;
        XMem *pool =
            add_pool(soak, extra_pool(test_device(), XM_POOL_OPTIONS(.limit = LOOP_LIMIT, .spill_to = to)));
        soak->actors[i] = (Actor){world, .loop = loop_new(pool, LOOP_LIMIT / 10), .tally = &soak->tallies[i]};
    }
    /* The loops visit the first two, and workspace that a full pool lacks comes from the others. */
    XMem *others[] = {host_pool(), pinned_pool(), xm_pool(XM_CPU), xm_pool(test_device()),
                      xm_pool(peer_device())};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        add_pool(soak, others[i]);
    soak->threads = threads;
    soak->start = nanoseconds_now();
    return soak;
}

/* ---- a round ---- */

static void run_actor(size_t index, void *soak) {
    actor_run(&((Soak *)soak)->actors[index], ROUND_CALLS);
}

static void check_and_free(Item **items, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (items[i]) {
            item_check(items[i]);
            item_free(items[i]);
        }
        items[i] = NULL;
    }
}

static void deal_bands(Soak *soak) {
    const Home *home = &soak->world.homes[random_below(HOMES)];
    const size_t dim[2] = {soak->threads * BAND_ROWS, BAND_COLUMNS};
    uint8_t *values = any_values(dim[0] * dim[1], false);
    Item *whole = item_new(home, MADE(xm_from_host(home->pool, XM_U8, shape_of(dim), values)), dim, values);
    for (size_t i = 0; i < soak->threads; i++) {
        View rows = view_slice(whole->views, 0, i * BAND_ROWS, BAND_ROWS, 1);
        Item *band = soak->actors[i].band = item_new(home, rows.tensor, rows.dim, view_values(&rows));
        band->as_array = false;
        band->room = whole->room;
    }
    item_free(whole);
}

static void run_round(Soak *soak) {
    World *world = &soak->world;
    test_note_progress();
    test_context("the start of a round");
    calls_begin(0);
    world->favourite = &world->homes[random_below(HOMES)];
    world->band_odds = random_below(2) == 0 ? 2 : 8;
    for (size_t i = 0; i < COMMON_ITEMS; i++)
        world->common[i] = item_make_dense(&world->homes[random_below(HOMES)], 2 * KIB);
    deal_bands(soak);

    run_threads(soak->threads, run_actor, soak);

    test_context("the end of a round");
    check_and_free(world->common, COMMON_ITEMS);
    check_and_free(world->mail, MAIL_SLOTS);
    for (size_t i = 0; i < soak->threads; i++)
        check_and_free(&soak->actors[i].band, 1);
    check_at_rest(soak->pools, soak->pool_count);
    for (const Home *home = world->homes + ROOMY_HOMES; home < world->homes + HOMES; home++)
        CHECK_BETWEEN(xm_pool_stat(home->pool, XM_PEAK_RESERVED_BYTES), 0, home->limit);
}

/* ---- what has been done ---- */

static Tally sum_up(const Soak *soak) {
    Tally sum = {0};
    for (const Tally *tally = soak->tallies; tally < soak->tallies + soak->threads; tally++) {
        call_counts_add(&sum.calls, &tally->calls);
        sum.compacted_bytes += tally->compacted_bytes;
        for (size_t i = 0; i < MOST_ACTIONS; i++)
            sum.successes[i] += tally->successes[i];
    }
    return sum;
}

static double seconds_so_far(const Soak *soak) {
    return (double)(nanoseconds_now() - soak->start) * 1e-9;
}

/* The share of its length that the run has behind it. */
static double progress(const Soak *soak) {
    TestLength length = test_length();
    if (length.calls == 0 && length.seconds == 0)
        length.calls = USUAL_CALLS / MOST_THREADS * soak->threads;
    double by_calls = length.calls > 0 ? (double)sum_up(soak).calls.calls / (double)length.calls : 0;
    double by_time = length.seconds > 0 ? seconds_so_far(soak) / (double)length.seconds : 0;
    return by_calls > by_time ? by_calls : by_time;
}

/* Something that should have happened and has not, or NULL. */
static const char *find_omission(const Soak *soak) {
    Tally sum = sum_up(soak);
    size_t count = 0;
    const Action *actions = actions_all(&count);
    for (size_t i = 0; i < count; i++)
        if (sum.successes[i] == 0 && (actions[i].backends & test_backend()))
            return actions[i].name;
    for (const Home *home = soak->world.homes; home < soak->world.homes + HOMES; home++)
        if (home->spills && xm_pool_stat(home->pool, XM_SPILL_IN_BYTES) == 0)
            return "spilling and fetching in each shared pool";
    for (size_t i = 0; i < soak->threads; i++)
        if (xm_pool_stat(soak->actors[i].loop.pool, XM_SPILL_IN_BYTES) == 0)
            return "spilling and fetching in each loop";
    if (sum.calls.host_faults == 0 || (test_backend() == ON_SIM && sum.calls.device_faults == 0))
        return "a fault of each kind";
    if (sum.calls.failed_by_fault == 0 || sum.calls.refused == 0)
        return "a failure by a fault, and a refusal";
    return NULL;
}

static void print_summary(const Soak *soak) {
    Tally sum = sum_up(soak);
    size_t spilled = 0;
    for (size_t i = 0; i < soak->pool_count; i++)
        spilled += xm_pool_stat(soak->pools[i], XM_SPILL_OUT_BYTES);
    printf("    %zu calls on %zu thread%s in %.1f s; %zu faults of the host and %zu of the device failed %zu "
           "of them, "
           "and %zu were refused; %zu bytes spilled, %zu seen compacted\n",
           sum.calls.calls, soak->threads, soak->threads > 1 ? "s" : "", seconds_so_far(soak),
           sum.calls.host_faults, sum.calls.device_faults, sum.calls.failed_by_fault, sum.calls.refused,
           spilled, sum.compacted_bytes);
}

/* ---- the run ---- */

static void run_until(Soak *soak, double share) {
    do
        run_round(soak);
    while (progress(soak) < share);
}

/* A short run goes on until it has met everything, so that no seed passes idly or fails by chance. */
static void run_soak(size_t threads) {
    Soak *soak = soak_new(threads);
    run_until(soak, 0.25);
    Holdings early = holdings_measure(soak->pools, soak->pool_count);
    run_until(soak, 1);
    for (size_t extra = 0; extra < MOST_EXTRA_ROUNDS && find_omission(soak); extra++)
        run_round(soak);
    Holdings late = holdings_measure(soak->pools, soak->pool_count);

    test_context("the end of the soak");
    print_summary(soak);
    holdings_print(&early, &late);
    holdings_check(&early, &late);
    CHECK_THAT(!find_omission(soak), "this has never succeeded: %s", find_omission(soak));
}

/* The seed fixes each thread's choices only as long as the threads meet in the same order. */
TEST(threads_lose_no_byte_and_leak_nothing) {
    run_soak(MOST_THREADS);
}

/* Here it fixes all but the timing of the library's own threads, so look for a failure here first. */
TEST(a_lone_caller_loses_no_byte_and_leaks_nothing) {
    run_soak(1);
}
