/* Seeded random sequences of calls, against a plain model of what each tensor holds and each pool counts.
 * Values are read only now and then, since a read waits and would hide a missing wait. */
#include <string.h>

#include "device/stream.h"
#include "test/sim/sim.h"
#include "test/support/window.h"

SUITE("flush/sequence", ON_ALL);

enum { MOST_HANDLES = 24, MOST_LISTED = 5, MOST_ELEMENTS = 300, STREAMS = 3 };

/* A block of a pool, which clones and mirrors may share. */
typedef struct {
    size_t place, bytes, users;
} Memory;

/* What a tensor and its views have in common. */
typedef struct {
    XDType dtype;
    uint8_t *values;
    size_t bytes, handles;
    Memory *memory, *mirror;
} Data;

typedef struct {
    Window window;
    Data *data;
    bool whole; /* row-major, over all of the data */
} Handle;

typedef struct {
    Handle handles[MOST_HANDLES];
    size_t count;
    size_t live_bytes[PLACES], live_blocks[PLACES];
    XMem *pools[PLACES];
    size_t limit; /* of each pool; 0 for none */
    XStream *streams[STREAMS];
} Model;

/* ---- the model's memory ---- */

static Memory *memory_new(Model *model, size_t place, size_t bytes) {
    Memory *memory = test_buffer(sizeof *memory);
    *memory = (Memory){place, round_up(bytes, STEP), 1};
    model->live_bytes[place] += memory->bytes;
    model->live_blocks[place]++;
    return memory;
}

static Memory *memory_share(Memory *memory) {
    memory->users++;
    return memory;
}

static void memory_replace(Model *model, Memory **holder, Memory *successor) {
    Memory *memory = *holder;
    *holder = successor;
    if (memory && --memory->users == 0) {
        model->live_bytes[memory->place] -= memory->bytes;
        model->live_blocks[memory->place]--;
    }
}

static Data *data_new(XDType dtype, size_t bytes, Memory *memory) {
    Data *data = test_buffer(sizeof *data);
    *data = (Data){.dtype = dtype, .values = test_buffer(bytes), .bytes = bytes, .memory = memory};
    return data;
}

static void data_drop(Model *model, Data *data) {
    memory_replace(model, &data->mirror, NULL);
    memory_replace(model, &data->memory, NULL);
}

static void note_write(Model *model, Data *data) {
    memory_replace(model, &data->mirror, NULL);
    if (data->memory->users > 1)
        memory_replace(model, &data->memory, memory_new(model, data->memory->place, data->bytes));
}

/* The data's own memory or its mirror, if one lies in that place, or else new memory there. */
static Memory *memory_in(Model *model, const Data *data, size_t place) {
    if (data->memory->place == place)
        return memory_share(data->memory);
    if (data->mirror && data->mirror->place == place)
        return memory_share(data->mirror);
    return memory_new(model, place, data->bytes);
}

/* ---- choosing handles ---- */

static void add_handle(Model *model, Window window, Data *data, bool whole) {
    data->handles++;
    model->handles[model->count++] = (Handle){window, data, whole};
}

static Handle *any_handle(Model *model) {
    return &model->handles[random_below(model->count)];
}

typedef struct {
    XTensor *tensors[MOST_LISTED];
    size_t count;
    Data *distinct[MOST_LISTED];
    size_t distinct_count;
} Choice;

static bool lies_in(const Data *data, const Memory *memory) {
    return memory && (data->memory == memory || data->mirror == memory);
}

/* Whether clones that are listed together go on sharing is the library's choice, so none are. */
static void choose(Choice *choice, const Handle *handle) {
    bool known = false;
    for (size_t i = 0; i < choice->distinct_count; i++) {
        if (choice->distinct[i] == handle->data)
            known = true;
        else if (lies_in(choice->distinct[i], handle->data->memory) ||
                 lies_in(choice->distinct[i], handle->data->mirror))
            return;
    }
    choice->tensors[choice->count++] = handle->window.tensor;
    if (!known)
        choice->distinct[choice->distinct_count++] = handle->data;
}

static Choice any_handles(Model *model) {
    Choice choice = {0};
    for (size_t tries = 1 + random_below(MOST_LISTED); tries > 0; tries--)
        choose(&choice, any_handle(model));
    return choice;
}

/* ---- the calls ---- */

static void make(Model *model) {
    /* The wide elements make tensors large enough for the workers. */
    bool wide = model->limit == 0 && random_below(12) == 0;
    XDType dtype = wide ? XM_VEC(XM_F32, 2048) : random_below(2) == 0 ? XM_U8 : XM_F32;
    XShape shape = any_shape(MOST_ELEMENTS);
    size_t place = random_below(PLACES);
    size_t bytes = shape_count(shape) * xm_dtype_size(dtype);
    Data *data = data_new(dtype, bytes, memory_new(model, place, bytes));

    bool zeros = random_below(4) == 0;
    if (!zeros)
        random_fill(data->values, bytes);
    XMem *pool = model->pools[place];
    XTensor *tensor = zeros ? xm_zeros(pool, dtype, shape) : xm_from_host(pool, dtype, shape, data->values);
    add_handle(model, window_whole(tensor), data, true);
}

static void view(Model *model) {
    const Handle *handle = any_handle(model);
    add_handle(model, window_random(&handle->window), handle->data, false);
}

static void clone_whole(Model *model) {
    const Handle *handle = any_handle(model);
    if (!handle->whole)
        return;
    Data *data = data_new(handle->data->dtype, handle->data->bytes, memory_share(handle->data->memory));
    memcpy(data->values, handle->data->values, data->bytes);
    add_handle(model, window_whole(xm_clone(handle->window.tensor)), data, true);
}

static void release(Model *model) {
    Handle *handle = any_handle(model);
    xm_release(handle->window.tensor);
    if (--handle->data->handles == 0)
        data_drop(model, handle->data);
    *handle = model->handles[--model->count];
}

/* A mirror whose address is out cannot move, which a pool with a limit has no room for. */
static void check_handle(const Model *model, const Handle *handle) {
    CHECK(xm_pool_of(handle->window.tensor) == model->pools[handle->data->memory->place]);
    CHECK_WINDOW(handle->window, handle->data->values);
    if (handle->whole && handle->data->mirror && model->limit == 0)
        CHECK_BYTES(xm_mirror_address(handle->window.tensor), handle->data->values, handle->data->bytes);
}

static void read_values(Model *model) {
    check_handle(model, any_handle(model));
}

static void write_values(Model *model) {
    const Handle *handle = any_handle(model);
    size_t bytes = window_bytes(&handle->window);
    uint8_t *values = test_buffer(bytes);
    random_fill(values, bytes);
    CHECK_OK(xm_write(handle->window.tensor, values, bytes));
    window_write(&handle->window, handle->data->values, values);
    note_write(model, handle->data);
}

static void lock_and_zero(Model *model) {
    const Handle *handle = any_handle(model);
    if (!handle->whole)
        return;
    XTensor *tensor = handle->window.tensor;
    Data *data = handle->data;
    void *address = xm_lock(tensor, XM_READ_WRITE);
    CHECK_MADE(address);
    CHECK_FAILS(flush_one(tensor, model->pools[(data->memory->place + 1) % PLACES]), XM_ERR_IN_USE);
    if (xm_dev_id(tensor) == XM_CPU)
        CHECK_BYTES(address, data->values, data->bytes);

    size_t bytes = 1 + random_below(data->bytes);
    Queue queue = stream_queue(stream_current(device_find(xm_dev_id(tensor))));
    CHECK_OK(queue.device->backend->fill(queue, address, 0, bytes));
    CHECK_OK(xm_unlock(tensor));
    memset(data->values, 0, bytes);
    note_write(model, data);
}

static void flush_or_prefetch(Model *model) {
    Choice choice = any_handles(model);
    size_t place = random_below(PLACES);
    CHECK_OK(
        (random_below(2) == 0 ? xm_flush : xm_prefetch)(choice.tensors, choice.count, model->pools[place]));
    for (size_t i = 0; i < choice.distinct_count; i++)
        memory_replace(model, &choice.distinct[i]->memory, memory_in(model, choice.distinct[i], place));
}

static void mirror(Model *model) {
    Choice choice = any_handles(model);
    size_t place = random_below(2) == 0 ? PAGEABLE : PINNED;
    bool drop = random_below(4) == 0;
    CHECK_OK(drop ? xm_unmirror(choice.tensors, choice.count)
                  : xm_mirror(choice.tensors, choice.count, model->pools[place]));
    for (size_t i = 0; i < choice.distinct_count; i++)
        memory_replace(model, &choice.distinct[i]->mirror,
                       drop ? NULL : memory_in(model, choice.distinct[i], place));
}

/* Makes every handle on `member` a view of `flat`, from this byte on. */
static void absorb(Model *model, Data *flat, Data *member, size_t offset) {
    memcpy(flat->values + offset, member->values, member->bytes);
    for (Handle *handle = model->handles; handle < model->handles + model->count; handle++) {
        if (handle->data != member)
            continue;
        for (size_t i = 0; i < handle->window.count; i++)
            handle->window.elements[i] += offset / xm_dtype_size(flat->dtype);
        *handle = (Handle){handle->window, flat, false};
        flat->handles++;
    }
    data_drop(model, member);
}

static void pack(Model *model) {
    const Data *first = any_handle(model)->data;
    Choice choice = {0};
    for (const Handle *handle = model->handles; handle < model->handles + model->count; handle++) {
        const Data *data = handle->data;
        if (choice.count < MOST_LISTED && data->dtype == first->dtype &&
            data->memory->place == first->memory->place)
            choose(&choice, handle);
    }
    size_t bytes = 0;
    for (size_t i = 0; i < choice.distinct_count; i++)
        bytes += choice.distinct[i]->memory->bytes;
    if (choice.distinct_count < 2 || bytes / xm_dtype_size(first->dtype) > 5 * (size_t)MOST_ELEMENTS)
        return;

    Window window = window_whole(xm_pack(choice.tensors, choice.count));
    Data *flat = data_new(first->dtype, bytes, memory_new(model, first->memory->place, bytes));
    for (size_t i = 0, offset = 0; i < choice.distinct_count; i++) {
        absorb(model, flat, choice.distinct[i], offset);
        offset += round_up(choice.distinct[i]->bytes, STEP);
    }
    add_handle(model, window, flat, true);
}

/* Cuts the last axes of both down to the same lengths, so that the source broadcasts. */
static void cut_to_fit(Window *dst, Window *src) {
    for (int from_end = 1; from_end <= src->shape.rank; from_end++) {
        int dst_axis = dst->shape.rank - from_end;
        int src_axis = src->shape.rank - from_end;
        int64_t length =
            (int64_t)min_size((size_t)dst->shape.dim[dst_axis], (size_t)src->shape.dim[src_axis]);
        *dst = window_slice(dst, dst_axis, 0, length, 1);
        *src = window_slice(src, src_axis, -length, INT64_MAX, 1);
    }
    *src = window_expand(src, dst->shape);
}

static bool handles_overlap(const Handle *a, const Handle *b) {
    return a->data == b->data && windows_overlap(&a->window, &b->window);
}

static void copy_pairs(Model *model, const Handle *dst, const Handle *src, size_t count) {
    XTensor *dst_tensors[MOST_LISTED];
    XTensor *src_tensors[MOST_LISTED];
    bool overlap = false;
    for (size_t i = 0; i < count; i++) {
        dst_tensors[i] = dst[i].window.tensor;
        src_tensors[i] = src[i].window.tensor;
        for (size_t j = 0; j < count; j++)
            overlap =
                overlap || handles_overlap(&dst[i], &src[j]) || (i < j && handles_overlap(&dst[i], &dst[j]));
    }
    if (overlap) {
        CHECK_FAILS(xm_copy_many(dst_tensors, src_tensors, count), XM_ERR_ARGUMENT, "overlap");
        return;
    }
    CHECK_OK(xm_copy_many(dst_tensors, src_tensors, count));
    for (size_t i = 0; i < count; i++) {
        window_write(&dst[i].window, dst[i].data->values, window_read(&src[i].window, src[i].data->values));
        note_write(model, dst[i].data);
    }
}

static void copy_many(Model *model) {
    Handle dst[MOST_LISTED];
    Handle src[MOST_LISTED];
    size_t count = 0;
    XScope scope = xm_scope_begin();
    for (size_t tries = 0; tries < MOST_LISTED; tries++) {
        dst[count] = *any_handle(model);
        src[count] = *any_handle(model);
        if (dst[count].data->dtype == src[count].data->dtype &&
            dst[count].window.shape.rank >= src[count].window.shape.rank) {
            cut_to_fit(&dst[count].window, &src[count].window);
            count++;
        }
    }
    copy_pairs(model, dst, src, count);
    xm_scope_end(scope);
}

static void trim(Model *model) {
    size_t place = random_below(PLACES);
    CHECK_OK(xm_pool_trim(model->pools[place]));
    CHECK_EQUAL(reserved_bytes(model->pools[place]) == 0, model->live_bytes[place] == 0);
}

static void compact(Model *model) {
    CHECK_OK(xm_pool_compact(model->pools[random_below(PLACES)]));
}

/* Takes and overwrites every byte that a pool's limit leaves, in one block. */
static void squeeze(Model *model) {
    size_t place = random_below(PLACES);
    if (model->limit == 0)
        return;
    XTensor *rest =
        xm_zeros(model->pools[place], XM_U8, XM_SHAPE((int64_t)(model->limit - model->live_bytes[place])));
    CHECK_MADE(rest);
    CHECK_EQUAL(xm_pool_stat(model->pools[place], XM_PEAK_RESERVED_BYTES), model->limit);
    xm_release(rest);
}

static void switch_stream(Model *model) {
    if (test_backend() == ON_CPU)
        return;
    XStream **stream = &model->streams[random_below(STREAMS)];
    if (*stream && random_below(4) == 0) {
        CHECK_OK(xm_stream_free(*stream));
        *stream = NULL;
        return;
    }
    if (!*stream)
        *stream = xm_stream_new(random_below(3) == 0 ? peer_device() : test_device());
    CHECK_OK(xm_stream_set_current(*stream));
    if (random_below(16) == 0)
        queue_slow_work();
}

/* ---- sequences ---- */

typedef struct {
    void (*run)(Model *model);
    const char *name;
    size_t weight; /* of ALL_WEIGHTS */
} Call;

#define CALL(function, weight) \
    { function, #function, weight }

static const Call calls[] = {
    CALL(make, 12),         CALL(view, 6),         CALL(clone_whole, 8),   CALL(release, 12),
    CALL(read_values, 6),   CALL(write_values, 8), CALL(lock_and_zero, 4), CALL(flush_or_prefetch, 18),
    CALL(mirror, 5),        CALL(pack, 3),         CALL(copy_many, 11),    CALL(trim, 1),
    CALL(switch_stream, 6), CALL(compact, 4),      CALL(squeeze, 6),
};
enum { ALL_WEIGHTS = 110 };

/* Any call needs a handle, and room for another. */
static Call next_call(const Model *model) {
    if (model->count == 0)
        return (Call)CALL(make, 0);
    if (model->count == MOST_HANDLES)
        return (Call)CALL(release, 0);
    const Call *call = calls;
    for (size_t ticket = random_below(ALL_WEIGHTS); ticket >= call->weight; call++)
        ticket -= call->weight;
    return *call;
}

static void check_counters(const Model *model) {
    for (size_t place = 0; place < PLACES; place++) {
        XMem *pool = model->pools[place];
        CHECK_THAT(live_bytes(pool) == model->live_bytes[place] &&
                       live_blocks(pool) == model->live_blocks[place],
                   "%s has %zu bytes in %zu blocks, not %zu in %zu", place_name(place), live_bytes(pool),
                   live_blocks(pool), model->live_bytes[place], model->live_blocks[place]);
    }
}

static Model *model_new(size_t limit) {
    Model *model = test_buffer(sizeof *model);
    model->limit = limit;
    for (size_t place = 0; place < PLACES; place++) {
        XMem *unlimited = pool_at(place);
        XMemOptions options =
            *XM_POOL_OPTIONS(.kind = place == PINNED ? XM_PINNED : XM_PLAIN, .limit = limit);
        model->pools[place] = limit == 0 ? unlimited : extra_pool(xm_pool_dev_id(unlimited), &options);
    }
    return model;
}

static void run_sequence(size_t length, size_t limit) {
    Model *model = model_new(limit);
    for (size_t step = 0; step < length; step++) {
        Call call = next_call(model);
        test_context("call %zu of the sequence, %s", step, call.name);
        call.run(model);
        check_counters(model);
    }

    test_context("the end of the sequence");
    for (size_t i = 0; i < STREAMS; i++)
        if (model->streams[i])
            CHECK_OK(xm_stream_free(model->streams[i]));
    for (size_t i = 0; i < model->count; i++)
        check_handle(model, &model->handles[i]);
    while (model->count > 0) {
        release(model);
        check_counters(model);
    }
}

TEST(a_long_sequence_matches_the_model) {
    run_sequence(test_backend() == ON_SIM ? 10000 : 3000, 0);
}

TEST(short_sequences_match_the_model) {
    for (int round = 0; round < (test_backend() == ON_SIM ? 100 : 20); round++)
        run_sequence(100, 0);
}

TEST_WITH(a_sequence_in_pools_of_segments_matches_the_model, ON_SIM) {
    sim_set_quirks((SimQuirks){.refuses_ranges = true});
    run_sequence(3000, 0);
}

/* On a GPU the first limit makes pools of one segment, and the second pools of one page. */
TEST(a_sequence_in_pools_at_their_limits_matches_the_model) {
    run_sequence(test_backend() == ON_SIM ? 4000 : 1000, 256 * KIB);
    run_sequence(1000, 2 * MIB);
}
