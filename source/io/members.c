#include "io/members.h"

#include <inttypes.h>
#include <stdlib.h>

#include "io/message.h"
#include "io/packing.h"
#include "io/page_cache.h"
#include "io/stream_in.h"
#include "tensor/sparse.h"

enum { KEYS_A_READ = 4096 };

typedef struct {
    Input input;
    size_t swapped_bytes;
} Source;

static inline void reverse_each(Piece part, size_t size) {
    for (char *number = part.to; number < part.to + part.bytes; number += size) {
        uint64_t bits = 0;
        memcpy(&bits, number, size);
        bits = __builtin_bswap64(bits) >> (64 - 8 * size);
        memcpy(number, &bits, size);
    }
}

/* A transfer never cuts a piece within a number. */
static XStatus read_parts(const void *context, const Piece *parts, size_t count) {
    const Source *source = context;
    TRY(input_read_parts(&source->input, parts, count));
    for (size_t i = 0; source->swapped_bytes > 0 && i < count; i++) {
        if (source->swapped_bytes == 2)
            reverse_each(parts[i], 2);
        else if (source->swapped_bytes == 4)
            reverse_each(parts[i], 4);
        else
            reverse_each(parts[i], 8);
    }
    return XM_OK;
}

/* Kernels take keys as indices, unchecked. */
static XStatus check_keys(const Input *input, const Body *body) {
    int64_t keys[KEYS_A_READ];
    int64_t previous = -1;
    for (size_t done = 0, entries = (size_t)body->entries; done < entries; done += KEYS_A_READ) {
        size_t count = min_size(entries - done, KEYS_A_READ);
        TRY(input_read(input, body->keys_position + done * sizeof *keys, keys, count * sizeof *keys));
        for (size_t i = 0; i < count; previous = keys[i++]) {
            if (keys[i] < 0 || keys[i] >= body->length)
                return fail(XM_ERR_FILE, "key %zu is %" PRId64 ", outside its %" PRId64 " elements", done + i,
                            keys[i], body->length);
            if (keys[i] <= previous)
                return fail(XM_ERR_FILE, "its keys do not rise: key %zu is %" PRId64 ", after %" PRId64,
                            done + i, keys[i], previous);
        }
    }
    return XM_OK;
}

typedef struct {
    const Input *input;
    const Item *item;
} Packed;

/* The parts' positions count values. */
static XStatus read_packed_parts(const void *context, const Piece *parts, size_t count) {
    const Packed *packed = context;
    for (const Piece *part = parts; part < parts + count; part++)
        TRY(read_unpacking(packed->input, packed->item->body.position, packed_bits(packed->item->dtype),
                           (size_t)part->from, (uint8_t *)part->to, part->bytes));
    return XM_OK;
}

static XStatus read_packed(const Reading *reading, const Input *input, Member member) {
    Piece piece;
    Transfer transfer = {pool_side(reading->move->pool), caller_side(), &piece,
                         .feed = {read_packed_parts, &(Packed){input, member.item}}};
    size_t values = member.item->body.bytes * 8 / packed_bits(member.item->dtype);
    transfer_add(&transfer, (Piece){member.data, feed_position(0), values}, 0);
    TRY(move_transfer(reading->move, 0, &transfer));
    return meter_advance(reading->meter, values);
}

static XStatus add_overlay(const Reading *reading, Transfer *transfer, const Input *input, Member member) {
    if (overlay_add_stretches(member.overlay, NULL, NULL)) {
        overlay_add_stretches(member.overlay, transfer, member.data);
        return XM_OK;
    }
    char *image = NULL;
    XStatus status = overlay_assemble(member.overlay, input, &image);
    if (status == XM_OK) {
        Piece piece;
        Transfer own = {pool_side(reading->move->pool), caller_side(), &piece};
        transfer_add(&own, (Piece){member.data, image, overlay_bytes(member.overlay)}, 0);
        status = move_transfer(reading->move, 0, &own);
    }
    free(image);
    return status == XM_OK ? meter_advance(reading->meter, overlay_bytes(member.overlay)) : status;
}

static XStatus add_member(const Reading *reading, Transfer *transfer, const Input *input, Member member) {
    if (member.overlay)
        return add_overlay(reading, transfer, input, member);
    const Body *body = &member.item->body;
    if (body->entries != STORAGE_DENSE) {
        TRY(in_tensor(member.item->name, check_keys(input, body)));
        size_t bytes = (size_t)body->entries * sizeof(int64_t);
        transfer_add(transfer, (Piece){member.data, feed_position(body->keys_position), bytes}, 0);
        member.data += sparse_values_offset(body->entries);
    }
    if (packed_bits(member.item->dtype) > 0)
        return read_packed(reading, input, member);
    transfer_add(transfer, (Piece){member.data, feed_position(body->position), body->bytes}, 0);
    return XM_OK;
}

/* Such a one has come through the page cache. */
static void forget_if_worked_on(const Input *input, Member member) {
    const Body *body = &member.item->body;
    if (member.overlay && !overlay_add_stretches(member.overlay, NULL, NULL))
        overlay_forget(member.overlay, input);
    if (body->entries != STORAGE_DENSE)
        page_cache_forget(input, body->keys_position, (size_t)body->entries * sizeof(int64_t));
    if (packed_bits(member.item->dtype) > 0)
        page_cache_forget(input, body->position, body->bytes);
}

static XStatus read_members(const Reading *reading, const Source *source, const Member *members,
                            size_t count) {
    Transfer transfer = {pool_side(reading->move->pool), caller_side(), reading->pieces,
                         .feed = {read_parts, source}};
    for (size_t i = 0; i < count; i++)
        TRY(add_member(reading, &transfer, &source->input, members[i]));
    const char *path = shard_path(reading->file, members->item->body.shard);
    TRY(stream_in(&(Intake){reading->move, reading->meter, &source->input, path, reading->spares_cache,
                            .needs_feed = source->swapped_bytes > 0},
                  &transfer));
    for (size_t i = 0; reading->spares_cache && i < count; i++)
        forget_if_worked_on(&source->input, members[i]);
    return XM_OK;
}

static XStatus read_shard(const Reading *reading, const Member *members, size_t count) {
    size_t shard = members->item->body.shard;
    Source source = {.swapped_bytes = reading->file->swapped_bytes};
    XStatus status = shard_enter(reading->file, shard, &source.input);
    if (status == XM_OK)
        status = read_members(reading, &source, members, count);
    return shard_leave(reading->file, shard, &source.input, status);
}

static int compare_members(const void *a, const void *b) {
    return compare_sizes(((const Member *)a)->item->body.number, ((const Member *)b)->item->body.number);
}

/* In the order of the files, whatever that of the block. */
XStatus members_read(const Reading *reading, Member *members, size_t count) {
    qsort(members, count, sizeof *members, compare_members);
    for (size_t begin = 0, end = 0; begin < count; begin = end) {
        while (end < count && members[end].item->body.shard == members[begin].item->body.shard)
            end++;
        TRY(read_shard(reading, &members[begin], end - begin));
    }
    return XM_OK;
}
