#include "buffer/move.h"

#include <stdlib.h>

XStatus move_begin(Move *move, XMem *pool, size_t most, size_t extra_bytes) {
    move->pool = pool;
    move->beside = move->is_unattended = move->fills_blocks = move->is_split = false;
    move->element_bytes = 1;
    move->count = move->block_parts = move->block_bytes = move->new_buffers = move->held = 0;
    move->leg_count = 0;
    move->whole = NULL;
    move->start = NULL;
    move->earlier = 0;
    size_t bytes = most * (sizeof move->lists / SHORT_MOVE + extra_bytes);
    move->parts = bytes <= sizeof move->lists ? (void *)move->lists : malloc(bytes);
    if (!move->parts)
        return fail_records();
    move->ends = (Ends *)(move->parts + most);
    move->blocks = (Block **)(move->ends + most);
    move->sizes = (size_t *)(move->blocks + most);
    move->pieces = (Piece *)(move->sizes + most);
    move->extra = move->pieces + most;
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

static XStatus run_on_current(Move *move, uint8_t leg, Transfer *transfer) {
    XStream *stream = move_stream(move, leg);
    TRY(fence_wait(stream, &move->legs[leg].earlier));
    transfer->meanwhile = (Task){prepare_meanwhile, move};
    XStatus status = transfer_run(transfer, stream);
    move->legs[leg].done = stream_now(stream);
    return status;
}

XStatus move_transfer(Move *move, uint8_t leg, Transfer *transfer) {
    Leg *own = &move->legs[leg];
    fence_add(&own->earlier, move->earlier);
    XStatus status = move->beside ? transfer_beside(transfer, &own->earlier, &own->done)
                                  : run_on_current(move, leg, transfer);
    own->filled = pool_stamp(move->pool, own->done);
    return status;
}

static Transfer list_pieces(const Move *move, uint8_t leg) {
    Transfer transfer = {pool_side(move->pool), move->legs[leg].from, move->pieces,
                         .fills_blocks = move->fills_blocks || move->block_parts > 0, move->is_unattended};
    size_t step = move->pool->traits.step;
    char *next = move->start;
    for (const Part *part = move->parts, *end = part + move->count; part < end; part++) {
        if (part->leg == leg)
            transfer_add(&transfer,
                         (Piece){part->target == TO_ADDRESS ? part->to : next, part->from, part->bytes},
                         part->padding);
        if (part_needs_block(part))
            next += round_up(part->bytes, step);
    }
    return transfer;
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
    for (uint8_t leg = 0; status == XM_OK && leg < move->leg_count; leg++) {
        Transfer transfer = list_pieces(move, leg);
        status = move_transfer(move, leg, &transfer);
    }
    release_sources(move, false);
    return status == XM_OK ? move_prepare(move) : status;
}

/* ---- the end ---- */

static void give_blocks_back(Move *move) {
    size_t left = 0;
    for (size_t i = 0; move->is_split && i < move->count; i++)
        if (move->blocks[i])
            move->blocks[left++] = move->blocks[i];
    if (left == 0 && !move->whole)
        return;
    Fence uses = {{move->earlier}};
    for (const Leg *leg = move->legs; leg < move->legs + move->leg_count; leg++)
        fence_add(&uses, leg->filled);
    Stamp last_use = 0;
    (void)fence_collapse(&uses, &last_use); /* the streams took work a moment ago */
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
