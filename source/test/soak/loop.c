#include "test/soak/loop.h"

#include "test/soak/calls.h"

enum { MOST_CHECKED = 512 };
enum { ADD, ADD_AGAIN, SUBTRACT, SUBTRACT_AGAIN, CLONE, FLUSH, LOCK, SWITCH_STREAM, CHECK_VALUES, ACTIONS };

static bool replace(Loop *loop, size_t slot, XTensor *tensor, int64_t value) {
    if (!tensor)
        return false;
    call_release(loop->tensors[slot]);
    loop->tensors[slot] = xm_detach(tensor);
    loop->values[slot] = value;
    return true;
}

/* All of a small tensor, and elements from all over a large one. */
static bool check_slot(const Loop *loop, size_t slot) {
    int64_t step = (int64_t)divide_up((size_t)loop->width, MOST_CHECKED);
    XTensor *spread = MADE(xm_slice(loop->tensors[slot], 0, (loop->width - 1) % step, loop->width, step));
    size_t count = (size_t)xm_element_count(spread);
    int64_t values[MOST_CHECKED];
    bool read = spread && DONE(xm_read(spread, values, count * sizeof *values));
    size_t right = 0;
    while (read && right < count && values[right] == loop->values[slot])
        right++;
    if (read)
        CHECK_THAT(right == count, "slot %zu of the loop is wrong at element %zu of %zu", slot, right, count);
    xm_release(spread);
    return read;
}

static void run_line(Loop *loop, Line line) {
    XTensor *to = loop->tensors[line.to];
    XTensor *from = loop->tensors[line.from];
    uint64_t to_value = (uint64_t)loop->values[line.to];
    uint64_t from_value = (uint64_t)loop->values[line.from];
    switch (line.action) {
    case ADD:
    case ADD_AGAIN:
        if (DONE(xm_affine_into(to, from, 1, 3)))
            loop->values[line.to] = (int64_t)(from_value + 3);
        break;
    case SUBTRACT:
    case SUBTRACT_AGAIN:
        replace(loop, line.to, MADE(xm_subtract(to, from)), (int64_t)(to_value - from_value));
        break;
    case CLONE:
        replace(loop, line.to, MADE(xm_clone(from)), (int64_t)from_value);
        break;
    case FLUSH:
        if (DONE(xm_prefetch(&to, 1, loop->elsewhere[line.from % 2])))
            while (!DONE(xm_flush(&to, 1, loop->pool)))
                continue;
        break;
    case LOCK:
        if (!loop->shares_pool && MADE(xm_lock(to, XM_READ)))
            CHECK_OK(xm_unlock(to));
        break;
    case SWITCH_STREAM:
        if (loop->streams[0])
            (void)DONE(xm_stream_set_current(loop->streams[line.to % LOOP_STREAMS]));
        break;
    default:
        check_slot(loop, line.to);
    }
}

static Line any_line(void) {
    Line line = {.action = random_below(ACTIONS)};
    line.to = random_below(LOOP_SLOTS);
    line.from = random_below(LOOP_SLOTS);
    return line;
}

Loop loop_new(XMem *pool, size_t bytes) {
    Loop loop = {pool, {host_pool(), pinned_pool()}, .width = (int64_t)(bytes / sizeof(int64_t))};
    for (size_t i = 0; test_backend() != ON_CPU && i < LOOP_STREAMS; i++)
        loop.streams[i] = extra_stream();
    return loop;
}

void loop_begin(Loop *loop) {
    for (size_t i = 0; i < LOOP_LINES; i++)
        loop->program[i] = any_line();
    for (size_t slot = 0; slot < LOOP_SLOTS; slot++) {
        int64_t value = random_between(1, INT32_MAX);
        while (!replace(loop, slot, MADE(xm_full(loop->pool, XM_I64, XM_SHAPE(loop->width), (double)value)),
                        value))
            continue;
    }
}

void loop_pass(Loop *loop) {
    if (random_below(3) == 0) {
        Line line = any_line();
        loop->program[random_below(LOOP_LINES)] = line;
    }
    for (size_t i = 0; i < LOOP_LINES; i++)
        run_line(loop, loop->program[i]);
}

void loop_end(Loop *loop) {
    for (size_t slot = 0; slot < LOOP_SLOTS; slot++) {
        while (!check_slot(loop, slot))
            continue;
        call_release(loop->tensors[slot]);
        loop->tensors[slot] = NULL;
    }
    if (loop->streams[0])
        CHECK_OK(xm_stream_set_current(xm_stream_default(test_device())));
}
