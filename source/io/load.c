/* Loading: take one block for the bodies that are wanted, fill it a shard at a time, and hand out views. */
#include <inttypes.h>
#include <stdlib.h>

#include "device/profile.h"
#include "flush/flush.h"
#include "io/formats.h"
#include "io/message.h"
#include "io/meter.h"
#include "io/overlay.h"
#include "io/packing.h"
#include "spill/spill.h"

enum { KEYS_A_READ = 4096 };

/* A body on its way, or several that are laid over each other. */
typedef struct {
    const Item *item;       /* the first that asked for it */
    const Overlay *overlay; /* of dense items, or NULL */
    XTensor *whole;
    char *data;
} Member;

/* A tensor that is asked for. */
typedef struct Wanted {
    const Item *item;
    const struct Wanted *first; /* that has the same body or overlay */
    Overlay overlay;            /* in the first, if it is one of dense items */
    size_t member;
} Wanted;

typedef struct {
    const XFile *file;
    XMem *to;
    Wanted *wanted;
    Wanted **by_body;
    const Item **overlaid; /* room for the overlays' lists */
    size_t member_count;
    Member *members;
    XTensor **wholes;
    Piece *pieces;
    Move *move;
    Meter *meter;
} Load;

/* ---- reading ---- */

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

static XStatus read_packed(const Load *load, const Input *input, Member member) {
    Piece piece;
    Transfer transfer = {pool_side(load->to), caller_side(), &piece,
                         .feed = {read_packed_parts, &(Packed){input, member.item}}};
    size_t values = member.item->body.bytes * 8 / packed_bits(member.item->dtype);
    transfer_add(&transfer, (Piece){member.data, feed_position(0), values}, 0);
    return move_transfer(load->move, 0, &transfer);
}

static XStatus add_overlay(const Load *load, Transfer *transfer, const Input *input, Member member) {
    if (overlay_add_stretches(member.overlay, NULL, NULL)) {
        overlay_add_stretches(member.overlay, transfer, member.data);
        return XM_OK;
    }
    char *image = NULL;
    XStatus status = overlay_assemble(member.overlay, input, &image);
    if (status == XM_OK) {
        Piece piece;
        Transfer own = {pool_side(load->to), caller_side(), &piece};
        transfer_add(&own, (Piece){member.data, image, overlay_bytes(member.overlay)}, 0);
        status = move_transfer(load->move, 0, &own);
    }
    free(image);
    return status;
}

static XStatus add_member(const Load *load, Transfer *transfer, const Input *input, Member member) {
    if (member.overlay)
        return add_overlay(load, transfer, input, member);
    const Body *body = &member.item->body;
    if (body->entries != STORAGE_DENSE) {
        TRY(in_tensor(member.item->name, check_keys(input, body)));
        size_t bytes = (size_t)body->entries * sizeof(int64_t);
        transfer_add(transfer, (Piece){member.data, feed_position(body->keys_position), bytes}, 0);
        member.data += sparse_values_offset(body->entries);
    }
    if (packed_bits(member.item->dtype) > 0)
        return read_packed(load, input, member);
    transfer_add(transfer, (Piece){member.data, feed_position(body->position), body->bytes}, 0);
    return XM_OK;
}

static XStatus read_members(const Load *load, const Source *source, const Member *members, size_t count) {
    Transfer transfer = {pool_side(load->to), caller_side(), load->pieces, .feed = {read_parts, source}};
    for (size_t i = 0; i < count; i++)
        TRY(add_member(load, &transfer, &source->input, members[i]));
    return move_transfer(load->move, 0, &transfer);
}

static XStatus read_shard(const Load *load, const Member *members, size_t count) {
    size_t shard = members->item->body.shard;
    Source source = {.swapped_bytes = load->file->swapped_bytes};
    XStatus status = shard_enter(load->file, shard, &source.input);
    if (status == XM_OK)
        status = read_members(load, &source, members, count);
    return shard_leave(load->file, shard, &source.input, status);
}

static int compare_members(const void *a, const void *b) {
    return compare_sizes(((const Member *)a)->item->body.number, ((const Member *)b)->item->body.number);
}

/* In the order of the files, whatever that of the block. */
static XStatus read_shards(const Load *load, Member *members, size_t count) {
    qsort(members, count, sizeof *members, compare_members);
    for (size_t begin = 0, end = 0; begin < count; begin = end) {
        while (end < count && members[end].item->body.shard == members[begin].item->body.shard)
            end++;
        TRY(read_shard(load, &members[begin], end - begin));
        for (size_t i = begin; i < end; i++)
            TRY(meter_advance(load->meter, members[i].whole->storage->bytes));
    }
    return XM_OK;
}

/* ---- moving ---- */

static XStatus allocate(Move *move, const Member *members, size_t count) {
    uint8_t leg = move_leg(move, caller_side());
    for (const Member *member = members; member < members + count; member++) {
        Storage *storage = member->whole->storage;
        move->parts[move_add(move, TO_NEW_BUFFER, storage->bytes, storage, NULL)].leg = leg;
    }
    move->element_bytes = count == 1 ? members->whole->element_bytes : 1;
    TRY(stream_check_ready(move_stream(move, leg)));
    return room_allocate(move, NULL);
}

static XStatus fill_and_commit(const Load *load, Member *members, size_t count) {
    Move *move = load->move;
    TRY(move_prepare(move));
    for (size_t i = 0; i < count; i++)
        members[i].data = block_address(move->blocks[i]);
    TRY(read_shards(load, members, count));
    uint64_t call = marks_new(1);
    buffers_lock(move->pool);
    for (size_t i = 0; i < count; i++) {
        Buffer *buffer = move_commit(move, i);
        storage_move(move->ends[i].owner, (Place){buffer});
        spill_note_filling(buffer, call);
    }
    buffers_unlock(move->pool);
    spill_advance(move->pool->spill);
    return XM_OK;
}

/* The members lie in one block, as a flush's do. But a placement could free no part of a block, so it is
 * asked for each. What a pool that spills cannot hold at once is read into the pool that it spills to. */
static XStatus move_members(Load *load) {
    XStatus status = XM_OK;
    for (size_t done = 0; done < load->member_count && status == XM_OK;) {
        size_t count = pool_options(load->to)->placement ? 1 : load->member_count;
        TRY(move_begin(load->move, load->to, count, 0));
        status = allocate(load->move, &load->members[done], count);
        if (move_overflows(load->move, status)) {
            load->to = load->to->spill->to;
            status = XM_OK;
        } else if (status == XM_OK) {
            status = fill_and_commit(load, &load->members[done], count);
            done += count;
        }
        move_end(load->move);
    }
    return status;
}

/* ---- planning ---- */

static XStatus find_named(const XFile *file, const char *name, const Item **item) {
    *item = catalog_find(file, name);
    if (*item)
        return XM_OK;
    const char *shard = json_string_value(json_object_get(file->stale, name));
    return shard ? fail_absent(name, shard, false)
                 : fail(XM_ERR_ARGUMENT, "it has no tensor \"%s\"", shown(name).text);
}

static XStatus find_item(const XFile *file, const char *const *names, size_t index, const Item **item) {
    if (names && !names[index])
        return fail(XM_ERR_ARGUMENT, "name %zu of the list is NULL", index);
    if (names)
        TRY(find_named(file, names[index], item));
    else
        *item = &file->items[index];
    if (file->shards[(*item)->body.shard].missing)
        return fail_absent((*item)->name, file->shards[(*item)->body.shard].path, true);
    if (!(*item)->dtype)
        return in_tensor((*item)->name,
                         fail(XM_ERR_UNSUPPORTED, "xmem lacks its dtype, %s", shown((*item)->type).text));
    return XM_OK;
}

static size_t group_of(const Item *item) {
    return item->sharing ? item->sharing->group : 0;
}

static int compare_wanted(const void *left, const void *right) {
    const Wanted *a = *(const Wanted *const *)left;
    const Wanted *b = *(const Wanted *const *)right;
    int order = compare_sizes(group_of(a->item), group_of(b->item));
    if (order == 0 && a->item->sharing)
        order = compare_sizes((size_t)a->item->sharing->view.offset, (size_t)b->item->sharing->view.offset);
    if (order == 0)
        order = compare_sizes(a->item->body.number, b->item->body.number);
    return order != 0 ? order : (a > b) - (a < b);
}

/* Takes the sorted wanted from `begin` on as far as they lie over each other, and returns where that ends. */
static size_t gather_overlay(const Load *load, size_t begin, size_t count, Overlay *overlay) {
    const Sharing *first = load->by_body[begin]->item->sharing;
    *overlay = (Overlay){&load->overlaid[begin], 0, first->view.offset, first->view.offset + 1};
    size_t end = begin;
    for (; end < count; end++) {
        const Item *item = load->by_body[end]->item;
        if (group_of(item) != first->group || item->sharing->view.offset >= overlay->end)
            break;
        const Layout *view = &item->sharing->view;
        int64_t reach = view->offset + strides_span(view->rank, view->dim, view->stride);
        overlay->end = reach > overlay->end ? reach : overlay->end;
        if (overlay->count == 0 || overlay->items[overlay->count - 1] != item)
            overlay->items[overlay->count++] = item;
    }
    return end;
}

static XStatus tie_if_agreed(const XFile *file, const Overlay *overlay, Wanted **wanted, size_t count) {
    const Body *body = &overlay->items[0]->body;
    Input input;
    bool agrees = false;
    XStatus status = shard_enter(file, body->shard, &input);
    if (status == XM_OK)
        status = overlay_check(overlay, &input, &agrees);
    TRY(shard_leave(file, body->shard, &input, status));
    if (!agrees)
        return XM_OK;
    Wanted *first = wanted[0];
    for (size_t i = 1; i < count; i++)
        first = wanted[i] < first ? wanted[i] : first;
    for (size_t i = 0; i < count; i++)
        wanted[i]->first = first;
    if (body->entries == STORAGE_DENSE)
        first->overlay = *overlay;
    return XM_OK;
}

static XStatus restore_ties(const Load *load, size_t count) {
    for (size_t begin = 0, end = 0; begin < count; begin = end) {
        Overlay overlay = {0};
        end = load->by_body[begin]->item->sharing ? gather_overlay(load, begin, count, &overlay) : begin + 1;
        if (overlay.count > 1)
            TRY(tie_if_agreed(load->file, &overlay, &load->by_body[begin], end - begin));
    }
    return XM_OK;
}

/* Its time does not depend on how many other tensors the file has. */
static XStatus list_wanted(const Load *load, const char *const *names, size_t count) {
    Wanted **sorted = load->by_body;
    for (size_t i = 0; i < count; i++) {
        TRY(find_item(load->file, names, i, &load->wanted[i].item));
        sorted[i] = &load->wanted[i];
    }
    qsort(sorted, count, sizeof(Wanted *), compare_wanted);
    for (size_t i = 0; i < count; i++) {
        const Item *item = sorted[i]->item;
        const Item *before = i > 0 ? sorted[i - 1]->item : NULL;
        bool same = before && item->body.number == before->body.number && item->sharing == before->sharing;
        sorted[i]->first = same ? sorted[i - 1]->first : sorted[i];
    }
    return restore_ties(load, count);
}

static XStatus list_members(Load *load, size_t count) {
    for (Wanted *one = load->wanted; one < load->wanted + count; one++) {
        if (one->first != one)
            continue;
        const Item *item = one->item;
        const Overlay *overlay = one->overlay.count > 0 ? &one->overlay : NULL;
        int64_t length = overlay ? overlay->end - overlay->begin : item->body.length;
        one->member = load->member_count++;
        XTensor *whole = tensor_new_unplaced(load->to, item->dtype, length, item->body.entries);
        if (!(load->wholes[one->member] = whole))
            return XM_ERR_NO_MEMORY;
        load->members[one->member] = (Member){item, overlay, whole};
        load->meter->total += whole->storage->bytes;
    }
    return XM_OK;
}

static XTensor *view_for(const Load *load, const Wanted *one) {
    const XTensor *whole = load->wholes[one->first->member];
    if (one->first->overlay.count == 0)
        return tensor_view(whole, &one->item->layout);
    Layout view = one->item->sharing->view;
    view.offset -= one->first->overlay.begin;
    return tensor_view(whole, &view);
}

static XStatus run_load(Load *load, const char *const *names, size_t count, XTensor **tensors) {
    TRY(list_wanted(load, names, count));
    TRY(list_members(load, count));
    XMem *home = load->to;
    for (size_t i = 0; i < count; i++)
        if (!(tensors[i] = view_for(load, &load->wanted[i])))
            return noted_cause()->status;
    TRY(move_members(load));
    return home == load->to ? XM_OK
                            : flush_tensors(load->wholes, load->member_count, home, ON_CURRENT_STREAM);
}

/* `tensors` are NULL to begin with, and again after a failure. */
static XStatus load_tensors(const XFile *file, const char *const *names, size_t count, XMem *to,
                            XTensor **tensors, XLoad options) {
    if (!names && count != file->count)
        return fail(XM_ERR_ARGUMENT, "it has %zu tensors, and not %zu", file->count, count);
    if (count == 0)
        return XM_OK;
    Move move;
    Load load = {file,
                 to,
                 .wanted = calloc(count, sizeof(Wanted)),
                 .by_body = calloc(count, sizeof(Wanted *)),
                 .overlaid = calloc(count, sizeof(Item *)),
                 .members = calloc(count, sizeof(Member)),
                 .wholes = list_new(count),
                 .pieces = calloc(count, 2 * sizeof(Piece)),
                 &move,
                 &(Meter){options.progress, options.payload}};
    bool made = load.wanted && load.by_body && load.overlaid && load.members && load.wholes && load.pieces;
    XStatus status = made ? PROFILED("xmem load", run_load(&load, names, count, tensors)) : fail_records();
    for (size_t i = 0; status != XM_OK && i < count; i++) {
        xm_release(tensors[i]);
        tensors[i] = NULL;
    }
    list_release(load.wholes, count);
    free(load.wanted);
    free(load.by_body);
    free(load.overlaid);
    free(load.members);
    free(load.pieces);
    return status;
}

static XStatus load_for(const char *call, const XFile *file, const char *const *names, size_t count, XMem *to,
                        XTensor **tensors, XLoad options) {
    for (size_t i = 0; tensors && i < count; i++)
        tensors[i] = NULL;
    if (!file || !to)
        return publish_missing(call);
    if (!tensors && count > 0)
        return report_status(call, fail(XM_ERR_ARGUMENT, "the address for the %zu tensors is NULL", count));
    TRY(report_status(call, in_file(file->path, load_tensors(file, names, count, to, tensors, options))));
    for (size_t i = 0; i < count; i++)
        tensor_deliver(call, tensors[i]);
    return XM_OK;
}

XStatus xm_file_load(const XFile *file, const char *const *names, size_t count, XMem *to, XTensor **tensors) {
    return load_for(__func__, file, names, count, to, tensors, (XLoad){0});
}

XStatus xm_file_load_with(const XFile *file, const char *const *names, size_t count, XMem *to,
                          XTensor **tensors, XLoad options) {
    return load_for(__func__, file, names, count, to, tensors, options);
}

XTensor *xm_load_npy(const char *path, XMem *to) {
    if (!to)
        return MISSING_RESULT();
    XTensor *tensor = NULL;
    XFile *file = catalog_open(path, NPY_ONLY);
    if (file)
        (void)in_file(path, load_tensors(file, NULL, 1, to, &tensor, (XLoad){0}));
    catalog_free(file);
    return DELIVER(tensor);
}
