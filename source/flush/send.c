/* Sending plain pairs: a move whose targets are the destinations, which are acquired as the sources are. */
#include "buffer/move.h"
#include "flush/pairs.h"
#include "tensor/list.h"
#include "tensor/reserve.h"

typedef struct {
    XTensor *const *dst, *const *src;
    XMem *to, *from; /* of the step's first pair; its others lie in the same kinds of memory */
    uint64_t mark;
    Use *uses; /* two a pair, the destination first */
    Move move;
} Send;

static XStatus begin(Send *send, XTensor *const *dst, XTensor *const *src, size_t count) {
    send->dst = dst;
    send->src = src;
    TRY(move_begin(&send->move, NULL, count, 2 * sizeof(Use)));
    send->uses = send->move.extra;
    return XM_OK;
}

static XStream *begin_step(Send *send, size_t first) {
    Move *move = &send->move;
    move->pool = send->to = tensor_place(send->dst[first]);
    send->from = tensor_place(send->src[first]);
    move->count = 0;
    move->leg_count = 0;
    return move_stream(move, move_leg(move, pool_side(send->from)));
}

/* For a pair that is held. Its padding is what both sides have. */
static inline void plan_pair(Send *send, size_t index) {
    const Use *pair = &send->uses[2 * index];
    size_t bytes = tensor_bytes(pair[0].tensor);
    size_t padding = min_size(buffer_padding(pair[0].hold.buffer, pair[0].data + bytes),
                              buffer_padding(pair[1].hold.buffer, pair[1].data + bytes));
    send->move.parts[index] = (Part){{pair[0].data}, pair[1].data, bytes, (uint32_t)padding, 0, TO_ADDRESS};
}

static XStatus copy_and_release(Send *send, XStream *stream) {
    XStatus status = move_copy(&send->move);
    uses_release(send->uses, 2 * send->move.count, stream);
    return status;
}

/* ---- any list, in steps ---- */

static XStatus send_step(Send *send, XStream *stream) {
    TRY(uses_acquire_to_copy(send->uses, 2 * send->move.count, stream));
    for (size_t i = 0; i < send->move.count; i++)
        plan_pair(send, i);
    return copy_and_release(send, stream);
}

static bool lies_like(const XTensor *tensor, const XMem *pool) {
    return same_side(pool_side(tensor_place(tensor)), pool_side(pool));
}

/* Sends the pairs in `waiting` that go the way of the first, and leaves the others there. */
static XStatus send_alike(Send *send, size_t *waiting, size_t *count) {
    XStream *stream = begin_step(send, waiting[0]);
    size_t others = 0;
    Group group = {0};
    for (const size_t *index = waiting; index < waiting + *count; index++) {
        Use pair[] = {{send->dst[*index], XM_WRITE}, {send->src[*index], XM_READ}};
        if (!lies_like(pair[0].tensor, send->to) || !lies_like(pair[1].tensor, send->from)) {
            waiting[others++] = *index;
            continue;
        }
        for (; !group_add(&group, pair, 2); group = (Group){0}) {
            TRY(send_step(send, stream));
            begin_step(send, *index);
        }
        send->uses[2 * send->move.count] = pair[0];
        send->uses[2 * send->move.count++ + 1] = pair[1];
    }
    *count = others;
    return send_step(send, stream);
}

XStatus pairs_send(XTensor *const *dst, XTensor *const *src, size_t count) {
    Send send;
    if (count == 0)
        return XM_OK;
    TRY(begin(&send, dst, src, count));
    size_t *waiting = send.move.sizes; /* which only a new block needs */
    for (size_t i = 0; i < count; i++)
        waiting[i] = i;
    XStatus status = XM_OK;
    while (count > 0 && status == XM_OK)
        status = send_alike(&send, waiting, &count);
    move_finish(&send.move);
    return status;
}

/* ---- the usual list, checked, held and planned in one pass ---- */

static void hold_usual(void *context, size_t begin, size_t end, Tally *tally) {
    Send *send = context;
    for (size_t i = begin; i < end; i++) {
        list_look_ahead(send->dst + i, end - i, send->to);
        list_look_ahead(send->src + i, end - i, send->from);
        Use *pair = &send->uses[2 * i];
        pair[0] = (Use){send->dst[i], XM_WRITE};
        pair[1] = (Use){send->src[i], XM_READ};
        const Storage *to = list_claim(send->dst[i], send->to, send->mark, send->mark);
        const Storage *from = to ? list_claim(send->src[i], send->from, send->mark, send->mark) : NULL;
        if (!from || !pair_is_usual(send->dst[i], send->src[i]))
            continue;
        use_hold_claimed(&pair[0], to, &tally->earlier);
        use_hold_claimed(&pair[1], from, &tally->earlier);
        plan_pair(send, i);
        tally->count++;
    }
}

/* The caller's own memory may lie under two storages. False if all that is read lies to one side of all that
 * is written. */
static bool may_alias(const Send *send) {
    if (send->to != send->from || !pool_is_foreign(send->to))
        return false;
    uintptr_t first_to = UINTPTR_MAX;
    uintptr_t first_from = UINTPTR_MAX;
    uintptr_t end_to = 0;
    uintptr_t end_from = 0;
    for (const Part *part = send->move.parts; part < send->move.parts + send->move.count; part++) {
        first_to = min_size(first_to, (uintptr_t)part->to);
        first_from = min_size(first_from, (uintptr_t)part->from);
        end_to = max_size(end_to, (uintptr_t)part->to + part->bytes);
        end_from = max_size(end_from, (uintptr_t)part->from + part->bytes);
    }
    return first_to < end_from && first_from < end_to;
}

static XStatus send_if_usual(Send *send, size_t count, bool *is_usual) {
    XStream *stream = begin_step(send, 0);
    TRY(stream_check_ready(stream));
    send->mark = marks_new(1);
    Tally held = list_pass(send->to, send->from, send->move.count = count, hold_usual, send);
    if (!(*is_usual = held.count == count && !may_alias(send))) {
        for (Use *pair = send->uses; pair < send->uses + 2 * count; pair += 2)
            if (pair->how == CLAIMED)
                uses_cancel(pair, 2);
        return XM_OK;
    }
    TRY(uses_wait(send->uses, 2 * count, stream, &held.earlier));
    return copy_and_release(send, stream);
}

XStatus pairs_send_if_usual(XTensor *const *dst, XTensor *const *src, size_t count, bool *is_usual) {
    *is_usual = count == 0;
    if (count == 0 || dst[0]->released || src[0]->released || tensor_place(dst[0])->spill ||
        tensor_place(src[0])->spill)
        return XM_OK;
    Send send;
    TRY(begin(&send, dst, src, count));
    XStatus status = send_if_usual(&send, count, is_usual);
    move_finish(&send.move);
    return status;
}
