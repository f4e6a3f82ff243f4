/* Calls that meet another thread's call half-way. The test stands in the middle of one call, by acquiring
 * the data itself or through the simulated device, while the other runs. */
#include <semaphore.h>
#include <time.h>

#include "io/dlpack_abi.h"
#include "tensor/acquire.h"
#include "test/sim/sim.h"
#include "test/support/by_hand.h"
#include "test/support/folder.h"
#include "test/support/sample.h"

SUITE("tensor/race", ON_ALL);

enum { HALF = 1024, WHOLE = 2 * HALF };

typedef struct Race {
    void (*leader)(struct Race *race), (*rival)(struct Race *race);
    sem_t rival_may_start, rival_has_ended;
    XMem *pool, *source;
    XTensor *front, *back, *clone, *spilled;
    XStream *stream;
    void *locked;
    const char *path;
} Race;

/* For the leader. A rival that rightly waits for the leader never ends meanwhile, so the leader goes on. */
static void let_rival_run(void *context) {
    enum { NANOSECONDS = 1000000000, PATIENCE = NANOSECONDS / 10 };
    Race *race = context;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    long later = now.tv_nsec + PATIENCE;
    sem_post(&race->rival_may_start);
    sem_timedwait(&race->rival_has_ended,
                  &(struct timespec){now.tv_sec + later / NANOSECONDS, later % NANOSECONDS});
}

static void run_racer(size_t index, void *context) {
    Race *race = context;
    if (index == 0) {
        race->leader(race);
        return;
    }
    sem_wait(&race->rival_may_start);
    race->rival(race);
    sem_post(&race->rival_has_ended);
}

static void run_race(Race *race) {
    sem_init(&race->rival_may_start, 0, 0);
    sem_init(&race->rival_has_ended, 0, 0);
    run_threads(2, run_racer, race);
}

static XStream *current_stream(void) {
    return stream_current(device_find(test_device()));
}

static void fill_the_back(Race *race) {
    Use use = {race->back, XM_WRITE};
    XStatus entered = uses_acquire(&use, 1, current_stream());
    let_rival_run(race);
    CHECK_OK(entered);
    raw_fill(current_queue(test_device()), use.data, 7, HALF);
    uses_release(&use, 1, current_stream());
}

static void clone_and_write_the_front(Race *race) {
    XTensor *clone = xm_clone(race->front);
    CHECK_OK(xm_write(race->front, bytes_of(9, HALF), HALF));
    CHECK_HOLDS(clone, bytes_of(0, HALF), HALF);
    xm_release(clone);
}

TEST(a_write_to_one_view_survives_the_split_of_a_clone_of_another) {
    XTensor *whole = xm_zeros(test_pool(), XM_U8, XM_SHAPE(WHOLE));
    Race race = {fill_the_back, clone_and_write_the_front, .front = xm_slice(whole, 0, 0, HALF, 1),
                 .back = xm_slice(whole, 0, HALF, WHOLE, 1)};
    run_race(&race);
    CHECK_HOLDS(race.front, bytes_of(9, HALF), HALF);
    CHECK_HOLDS(race.back, bytes_of(7, HALF), HALF);
}

/* A reader of one view still holds the memory when a write to another takes the tensor away from its clone.
 */
static void check_reader_is_spared(void (*use_clone)(XTensor *clone)) {
    Sample sample = sample_new(test_pool(), WHOLE);
    XTensor *clone = xm_clone(sample.tensor);
    Use reader = {xm_slice(sample.tensor, 0, 0, HALF, 1), XM_READ};
    CHECK_OK(uses_acquire(&reader, 1, current_stream()));
    CHECK_OK(xm_write(xm_slice(sample.tensor, 0, HALF, WHOLE, 1), bytes_of(7, HALF), HALF));
    use_clone(clone);
    CHECK_MADE(xm_zeros(test_pool(), XM_U8, XM_SHAPE(WHOLE)));
    CHECK_RAW(current_queue(test_device()), reader.data, sample.values, HALF);
    uses_release(&reader, 1, current_stream());
}

static void overwrite(XTensor *clone) {
    CHECK_OK(xm_write(clone, bytes_of(9, WHOLE), WHOLE));
    CHECK_HOLDS(clone, bytes_of(9, WHOLE), WHOLE);
}

static void copy_over(XTensor *clone) {
    CHECK_OK(copy_one(clone, xm_from_host(host_pool(), XM_U8, XM_SHAPE(WHOLE), bytes_of(9, WHOLE))));
    CHECK_HOLDS(clone, bytes_of(9, WHOLE), WHOLE);
}

static void flush_away(XTensor *clone) {
    CHECK_OK(flush_one(clone, pinned_pool()));
    xm_release(clone);
    CHECK_EQUAL(live_bytes(pinned_pool()), 0);
}

TEST(memory_that_readers_still_hold_is_not_the_last_sharers_to_write_or_to_free) {
    check_reader_is_spared(overwrite);
    check_reader_is_spared(copy_over);
    check_reader_is_spared(flush_away);
}

static void lock_the_front_behind_a_write(Race *race) {
    CHECK_OK(xm_stream_set_current(race->stream));
    sim_before_next(SIM_WAIT, let_rival_run, race);
    race->locked = xm_lock(race->front, XM_READ);
}

static void write_the_back(Race *race) {
    CHECK_OK(xm_write(race->back, bytes_of(7, HALF), HALF));
}

TEST_WITH(a_lock_follows_data_that_is_split_from_a_clone_while_it_waits, ON_SIM) {
    XTensor *whole = xm_full(test_pool(), XM_U8, XM_SHAPE(WHOLE), 5);
    XTensor *clone = xm_clone(whole);
    Race race = {lock_the_front_behind_a_write, write_the_back, .front = xm_slice(whole, 0, 0, HALF, 1),
                 .back = xm_slice(whole, 0, HALF, WHOLE, 1), .stream = xm_stream_new(test_device())};
    run_race(&race);
    CHECK_EQUAL((uintptr_t)race.locked, address_of(race.front));
    xm_release(clone);
    CHECK_MADE(xm_zeros(test_pool(), XM_U8, XM_SHAPE(WHOLE)));
    CHECK_RAW(current_queue(test_device()), race.locked, bytes_of(5, HALF), HALF);
    CHECK_OK(xm_unlock(race.front));
    CHECK_OK(xm_stream_free(race.stream));
}

static void write_the_front_with_a_pause_in_its_split(Race *race) {
    sim_before_next(SIM_COPY, let_rival_run, race);
    CHECK_OK(xm_write(race->front, bytes_of(9, HALF), HALF));
}

static void drop_the_clone_and_write_the_back(Race *race) {
    xm_release(race->clone);
    CHECK_OK(xm_stream_set_current(race->stream));
    write_the_back(race);
}

TEST_WITH(a_write_to_one_view_survives_a_split_that_is_needed_no_more, ON_SIM) {
    XTensor *whole = xm_full(test_pool(), XM_U8, XM_SHAPE(WHOLE), 5);
    Race race = {write_the_front_with_a_pause_in_its_split, drop_the_clone_and_write_the_back,
                 .front = xm_slice(whole, 0, 0, HALF, 1),   .back = xm_slice(whole, 0, HALF, WHOLE, 1),
                 .clone = xm_detach(xm_clone(whole)),       .stream = extra_stream()};
    run_race(&race);
    CHECK_HOLDS(race.front, bytes_of(9, HALF), HALF);
    CHECK_HOLDS(race.back, bytes_of(7, HALF), HALF);
    CHECK_EQUAL(live_bytes(test_pool()), WHOLE);
}

static void split_and_drop_the_clone(Race *race) {
    write_the_back(race);
    xm_release(race->clone);
    race->clone = xm_detach(xm_full(race->pool, XM_U8, XM_SHAPE(HALF), 3));
}

static void add_while_fetching(Race *race) {
    sim_before_next(SIM_COPY, let_rival_run, race);
    CHECK_OK(xm_add_into(race->spilled, race->spilled, race->front));
}

/* The record of the operand's old buffer serves a new tensor at once. */
TEST_WITH(an_operand_may_lose_its_buffer_while_another_is_brought_back, ON_SIM) {
    XMem *pool = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 2 * MIB, .spill_to = pinned_pool()));
    XTensor *whole = xm_full(test_pool(), XM_U8, XM_SHAPE(WHOLE), 5);
    Race race = {add_while_fetching,
                 split_and_drop_the_clone,
                 .pool = pool,
                 .front = xm_slice(whole, 0, 0, HALF, 1),
                 .back = xm_slice(whole, 0, HALF, WHOLE, 1),
                 .clone = xm_detach(xm_clone(whole)),
                 .spilled = xm_full(pool, XM_U8, XM_SHAPE(HALF), 1)};
    xm_release(xm_empty(pool, XM_U8, XM_SHAPE(2 * MIB)));
    run_race(&race);
    CHECK_HOLDS(race.spilled, bytes_of(6, HALF), HALF);
    CHECK_HOLDS(race.clone, bytes_of(3, HALF), HALF);
    xm_release(race.clone);
    CHECK_EQUAL(live_blocks(pool), 1);
}

static void save_two_windows(Race *race) {
    XTensor *windows[] = {xm_slice(race->back, 0, 0, HALF - 1, 1), xm_slice(race->back, 0, 1, HALF, 1)};
    sim_before_next(SIM_COPY, let_rival_run, race);
    CHECK_OK(xm_save_safetensors(race->path, NAMES("early", "late"), windows, 2, NULL));
    xm_release(windows[0]);
    xm_release(windows[1]);
}

static void unlock_the_front_and_compact(Race *race) {
    CHECK_OK(xm_unlock(race->front));
    CHECK_OK(xm_pool_compact(race->pool));
    xm_release(xm_zeros(race->pool, XM_U8, XM_SHAPE(WHOLE)));
}

TEST_WITH(a_save_does_not_rely_on_the_lock_that_another_thread_has_on_another_view, ON_SIM) {
    XTensor *gap = xm_empty(test_pool(), XM_U8, XM_SHAPE(WHOLE));
    Sample whole = sample_new(test_pool(), WHOLE);
    xm_release(gap);
    Race race = {save_two_windows,
                 unlock_the_front_and_compact,
                 .pool = test_pool(),
                 .front = xm_slice(whole.tensor, 0, 0, HALF, 1),
                 .back = xm_slice(whole.tensor, 0, HALF, WHOLE, 1),
                 .path = path_of("windows")};
    CHECK_MADE(xm_lock(race.front, XM_READ));
    run_race(&race);
    CHECK_HOLDS(load_one(race.path, "late", host_pool()), whole.values + HALF + 1, HALF - 1);
}

static void save_two_imports(Race *race) {
    XTensor *windows[] = {xm_slice(race->front, 0, 1, HALF + 9, 1), xm_slice(race->back, 0, HALF, WHOLE, 1)};
    sim_before_next(SIM_COPY, let_rival_run, race);
    CHECK_OK(xm_save_safetensors(race->path, NAMES("early", "late"), windows, 2, NULL));
    xm_release(windows[0]);
    xm_release(windows[1]);
}

static void write_the_first_of_each(Race *race) {
    XScope scope = xm_scope_begin();
    CHECK_OK(xm_fill(xm_slice(race->front, 0, 0, 1, 1), 9));
    CHECK_OK(xm_fill(xm_slice(race->back, 0, 0, 1, 1), 9));
    xm_scope_end(scope);
}

/* The last of two that share the memory spoils it, as a free would. */
static void return_import(DLManagedTensorVersioned *import) {
    if (--*(atomic_int *)import->context == 0)
        raw_fill(current_queue(test_device()), import->tensor.data, 0xff, WHOLE);
}

TEST_WITH(a_save_of_read_only_imports_outlasts_the_writes_that_return_them, ON_SIM) {
    void *memory = xm_alloc(test_pool(), WHOLE);
    raw_fill(current_queue(test_device()), memory, 1, WHOLE);
    atomic_int owners = 2;
    DLManagedTensorVersioned import = {
        DL_MAJOR,     DL_MINOR,
        &owners,      return_import,
        DL_READ_ONLY, {memory, {DL_CUDA, test_device()}, 1, {DL_UINT, 8, 1}, (int64_t[]){WHOLE}}};
    Race race = {save_two_imports, write_the_first_of_each, .front = xm_from_dlpack(&import),
                 .back = xm_from_dlpack(&import), .path = path_of("imports")};
    run_race(&race);
    CHECK_EQUAL(owners, 0);
    CHECK_HOLDS(load_one(race.path, "late", host_pool()), bytes_of(1, HALF), HALF);
    CHECK_OK(xm_free(test_pool(), memory));
}

static void allocate(Race *race) {
    CHECK_OK(xm_free(race->pool, xm_alloc(race->pool, STEP)));
}

static void allocate_while_pinning(Race *race) {
    sim_before_next(SIM_PIN, let_rival_run, race);
    allocate(race);
}

TEST_WITH(a_thread_waits_for_the_segment_that_another_is_pinning_up_to_the_limit, ON_SIM) {
    XMem *pool = extra_pool(XM_CPU, XM_POOL_OPTIONS(.kind = XM_PINNED, .limit = 4 * MIB));
    CHECK_EQUAL(reserved_bytes(pool), 0);
    run_race(&(Race){allocate_while_pinning, allocate, .pool = pool});
    CHECK_EQUAL(xm_pool_stat(pool, XM_PEAK_RESERVED_BYTES), 4 * MIB);
}

static void *place_in_host_pool(void *race, const XRequest *request) {
    return xm_alloc(((Race *)race)->source, request->bytes);
}

static void take_back_slowly(void *context, void *block, size_t bytes, XStream *stream) {
    Race *race = context;
    (void)bytes;
    (void)stream;
    let_rival_run(race);
    CHECK_OK(xm_free(race->source, block));
}

static void check_all_is_back(void *race) {
    CHECK_EQUAL(live_blocks(((Race *)race)->source), 0);
}

static void release_the_clone(Race *race) {
    xm_release(race->clone);
}

static void free_the_pool(Race *race) {
    CHECK_OK(xm_pool_free(race->pool));
}

/* The last block may go on any thread, as it does with the deleter of a DLPack export. */
TEST_WITH(a_pool_outlasts_the_return_of_its_last_block_to_its_placement, ON_SIM) {
    Race race = {release_the_clone, free_the_pool, .source = host_pool()};
    race.pool = xm_pool_new(
        XM_CPU,
        XM_POOL_OPTIONS(.placement = XM_ALLOCATOR(.payload = &race, .allocate = place_in_host_pool,
                                                  .free = take_back_slowly, .shutdown = check_all_is_back)));
    race.clone = xm_detach(xm_empty(race.pool, XM_U8, XM_SHAPE(WHOLE)));
    run_race(&race);
}

/* Each source is left to the copy that holds it, and so dies as that ends. */
static void split_every_source(void *context) {
    const List *wholes = context;
    for (size_t i = 0; i < wholes->count; i++) {
        XTensor *back = xm_slice(wholes->tensors[i], 0, 1, 2, 1);
        XTensor *clone = xm_clone(back);
        CHECK_OK(xm_fill(back, 7));
        xm_release(clone);
    }
}

/* It takes two workers that run at the same moment to fail. */
TEST_WITH(no_block_is_lost_that_dies_at_the_end_of_a_long_copy, ON_SIM | HEAVY) {
    enum { PAIRS = 20000, ROUNDS = 4 };
    XTensor **fronts = test_buffer(PAIRS * sizeof(XTensor *));
    for (int round = 0; round < ROUNDS; round++) {
        XScope scope = xm_scope_begin();
        List wholes = samples_new(host_pool(), PAIRS, 2, 2);
        List copies = samples_new(pinned_pool(), PAIRS, 1, 1);
        for (size_t i = 0; i < PAIRS; i++)
            fronts[i] = xm_slice(wholes.tensors[i], 0, 0, 1, 1);
        CHECK_OK(xm_flush(copies.tensors, PAIRS, test_pool()));
        CHECK_OK(xm_stream_set_current(extra_stream()));
        sim_before_next(SIM_WAIT, split_every_source, &wholes);
        CHECK_OK(xm_copy_many(copies.tensors, fronts, PAIRS));
        CHECK_HOLDS(xm_slice(wholes.tensors[0], 0, 1, 2, 1), bytes_of(7, 1), 1);
        xm_scope_end(scope);
        CHECK_EQUAL(live_blocks(host_pool()), 0);
    }
}
