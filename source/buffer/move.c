#include "buffer/move.h"

#include <stdlib.h>

XStatus move_begin(Move *move, XMem *pool, size_t most) {
    move->pool = pool;
    move->beside = move->is_split = false;
    move->element_bytes = 1;
    move->count = move->block_parts = move->block_bytes = move->new_buffers = move->held = move->leg_count =
        0;
    move->whole = NULL;
    move->start = NULL;
    move->earlier = (Fence){0};
    move->parts = most <= SHORT_MOVE ? (void *)move->lists : malloc(most * (sizeof move->lists / SHORT_MOVE));
    if (!move->parts)
        return fail_records();
    move->ends = (Ends *)(move->parts + most);
    move->blocks = (Block **)(move->ends + most);
    move->sizes = (size_t *)(move->blocks + most);
    move->pieces = (Piece *)(move->sizes + most);
    return XM_OK;
}

/* ---- plan ---- */

void move_set(Move *move, size_t index, Target target, size_t bytes, void *owner, Buffer *own) {
    move->parts[index] = (Part){.bytes = bytes, .leg = NO_LEG, .target = (uint8_t)target};
    move->ends[index] = (Ends){owner, .to = own};
    if (!part_needs_block(&move->parts[index]))
        return;
    move->block_parts++;
    move->new_buffers += target == TO_NEW_BUFFER;
    if (__builtin_add_overflow(move->block_bytes, pool_round(move->pool, bytes), &move->block_bytes))
        move->block_bytes = SIZE_MAX;
}

uint8_t move_leg(Move *move, Side from) {
    uint8_t leg = 0;
    while (leg < move->leg_count && !same_side(move->legs[leg].from, from))
        leg++;
    if (leg == move->leg_count)
        move->legs[move->leg_count++] = (Leg){from};
    ASSERT(move->leg_count <= MOST_LEGS);
    return leg;
}

void move_read(Move *move, size_t index, Place from) {
    from = place_at_hand(from);
    uint8_t leg = move_leg(move, pool_side(from.buffer->pool));
    move_hold(move, index, from, leg, &move->legs[leg].earlier);
    move->held += from.buffer != move->ends[index].to;
}

/* ---- copy ---- */

static XStatus split(Move *move) {
    for (size_t i = 0; i < move->count; i++) {
        move->sizes[i] = part_needs_block(&move->parts[i]) ? move->parts[i].bytes : 0;
        move->blocks[i] = NULL;
    }
    if (move->count == 1 && move->parts->target == TO_NEW_BUFFER) /* a lone copy */
        move->blocks[0] = move->whole;
    else if (move->whole)
        TRY(arena_split(move->pool->arena, move->whole, move->sizes, move->count, move->blocks));
    move->whole = NULL;
    move->is_split = true;
    return XM_OK;
}

XStatus move_prepare(Move *move) {
    for (size_t i = 0; move->new_buffers > 0; i++) {
        if (move->parts[i].target != TO_NEW_BUFFER || move->ends[i].to)
            continue;
        if (!(move->ends[i].to = buffer_new(move->pool, move->parts[i].bytes)))
            return XM_ERR_NO_MEMORY;
        move->new_buffers--;
    }
    return move->is_split || move->block_parts == 0 ? XM_OK : split(move);
}

/* A failure shows when it is tried again. */
static void prepare_meanwhile(void *move) {
    (void)move_prepare(move);
}

XStatus move_transfer(Move *move, uint8_t number, Transfer *transfer) {
    Leg *leg = &move->legs[number];
    fence_join(&leg->earlier, &move->earlier);
    if (move->beside)
        return transfer_beside(transfer, &leg->earlier, &leg->done);
    XStream *stream = move_stream(move, number);
    TRY(fence_wait(stream, &leg->earlier));
    transfer->meanwhile = (Task){prepare_meanwhile, move};
    XStatus status = transfer_run(transfer, stream);
    leg->done = stream_now(stream);
    return status;
}

static XStatus copy_leg(Move *move, uint8_t leg) {
    Transfer transfer = {pool_side(move->pool), move->legs[leg].from, move->pieces};
    size_t step = move->pool->traits.step;
    char *next = move->start;
    for (const Part *part = move->parts; part < move->parts + move->count; part++) {
        char *to = part->target == TO_ADDRESS ? part->to : next;
        if (part->leg == leg)
            transfer_add(&transfer, (Piece){to, part->from, part->bytes}, part->padding);
        if (part_needs_block(part))
            next += round_up(part->bytes, step);
    }
    return move_transfer(move, leg, &transfer);
}

/* Those that are to leave their blocks stay held, unless the move is over. */
static void release_sources(Move *move, bool all) {
    const XMem *held = NULL;
    for (size_t i = 0; (all || move->held > 0) && i < move->count; i++) {
        Ends *ends = &move->ends[i];
        if (move->parts[i].leg == NO_LEG || !ends->from || (ends->from == ends->to && !all))
            continue;
        buffers_relock(&held, ends->from->pool);
        move->held -= ends->from != ends->to;
        buffer_release((Hold){ends->from}, XM_READ, move->legs[move->parts[i].leg].done);
        ends->from = NULL;
    }
    buffers_relock(&held, NULL);
}

XStatus move_copy(Move *move) {
    XStatus status = XM_OK;
    for (uint8_t leg = 0; status == XM_OK && leg < move->leg_count; leg++)
        status = copy_leg(move, leg);
    release_sources(move, false);
    return status == XM_OK ? move_prepare(move) : status;
}

/* ---- commit ---- */

Buffer *move_commit(Move *move, size_t index) {
    Buffer *buffer = move->ends[index].to;
    uint8_t leg = move->parts[index].leg;
    Fence written = leg == NO_LEG ? move->earlier : (Fence){{pool_stamp(move->pool, move->legs[leg].done)}};
    Block *block = move->blocks[index];
    ASSERT(move->is_split && move->pool->lock->latch.taken && buffer->pool->lock->latch.taken);
    if (move->ends[index].from == buffer) {
        ASSERT(buffer->holds == 1 && buffer->locks == 0 && !buffer->residence && !move->pool->spill);
        buffer->holds = 0;
        buffer->pool = move->pool;
    }
    move->ends[index].from = move->ends[index].to = NULL;
    move->blocks[index] = buffer->block;
    block_set_owner(buffer->block, NULL);
    buffer_settle(buffer, block, written);
    return buffer;
}

static void give_blocks_back(Move *move) {
    size_t left = 0;
    for (size_t i = 0; move->is_split && i < move->count; i++)
        if (move->blocks[i])
            move->blocks[left++] = move->blocks[i];
    if (left == 0 && !move->whole)
        return;
    for (const Leg *leg = move->legs; leg < move->legs + move->leg_count; leg++)
        fence_add(&move->earlier, pool_stamp(move->pool, leg->done));
    Stamp last_use = 0;
    (void)fence_collapse(&move->earlier, &last_use); /* the streams took work a moment ago */
    arena_give(move->pool->arena, left > 0 ? move->blocks : &move->whole, max_size(left, 1), last_use);
}

void move_end(Move *move) {
    release_sources(move, true);
    for (size_t i = 0; i < move->count; i++)
        if (move->parts[i].target == TO_NEW_BUFFER && move->ends[i].to)
            buffer_discard(move->ends[i].to);
    give_blocks_back(move);
    if ((void *)move->parts != move->lists)
        free(move->parts);
}
