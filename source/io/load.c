/* Loading: take one block for the bodies that are wanted, fill it a shard at a time, and hand out views. */
#include <inttypes.h>
#include <stdlib.h>

#include "device/profile.h"
#include "flush/flush.h"
#include "io/formats.h"
#include "io/message.h"
#include "io/packing.h"
#include "tensor/gate.h"
#include "tensor/together.h"

enum { KEYS_A_READ = 4096 };

/* A body on its way. */
typedef struct {
    const Item *item; /* the first that asked for it */
    char *data;
} Member;

/* A tensor that is asked for. */
typedef struct Wish {
    const Item *item;
    const struct Wish *first; /* that has the same body */
    size_t member;
} Wish;

typedef struct {
    const XFile *file;
    XMem *to;
    Wish *wishes;
    Wish **by_body;
    size_t member_count;
    Member *members;
    Vector *vectors;
    XTensor **wholes;
    Use *uses;
    Piece *pieces;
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
    return transfer_run(&transfer, stream_current(pool_device(load->to)));
}

static XStatus add_member(const Load *load, Transfer *transfer, const Input *input, Member member) {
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

static XStatus read_members(const Load *load, const Source *source, const Shard *shard, const Member *members,
                            size_t count) {
    TRY(input_check_unchanged(&source->input, &shard->input.as_opened));
    Transfer transfer = {pool_side(load->to), caller_side(), load->pieces, .feed = {read_parts, source}};
    for (size_t i = 0; i < count; i++)
        TRY(add_member(load, &transfer, &source->input, members[i]));
    TRY(transfer_run(&transfer, stream_current(pool_device(load->to))));
    return input_check_unchanged(&source->input, &shard->input.as_opened);
}

static XStatus read_shard(const Load *load, const Member *members, size_t count) {
    const Shard *shard = &load->file->shards[members->item->body.shard];
    Source source = {shard->input, load->file->swapped_bytes};
    if (source.input.descriptor >= 0)
        return read_members(load, &source, shard, members, count);
    XStatus status = input_open(&source.input, load->file->folder, shard->path);
    if (status == XM_OK)
        status = read_members(load, &source, shard, members, count);
    input_close(&source.input);
    return in_file(shard->path, status);
}

static int compare_members(const void *a, const void *b) {
    return compare_sizes(((const Member *)a)->item->body.number, ((const Member *)b)->item->body.number);
}

/* In the order of the files, whatever that of the block. */
static XStatus read_shards(const Load *load) {
    Member *members = load->members;
    qsort(members, load->member_count, sizeof *members, compare_members);
    for (size_t begin = 0, end = 0; begin < load->member_count; begin = end) {
        while (end < load->member_count && members[end].item->body.shard == members[begin].item->body.shard)
            end++;
        TRY(read_shard(load, &members[begin], end - begin));
    }
    return XM_OK;
}

static XStatus fill_wholes(const Load *load) {
    XStream *stream = stream_current(pool_device(load->to));
    for (size_t i = 0; i < load->member_count; i++)
        load->uses[i] = (Use){load->wholes[i], XM_WRITE};
    TRY(gate_enter(load->uses, load->member_count, stream));
    for (size_t i = 0; i < load->member_count; i++)
        load->members[i].data = load->uses[i].data;
    XStatus status = read_shards(load);
    gate_leave(load->uses, load->member_count, stream);
    return status;
}

/* ---- planning ---- */

static XStatus find_item(const XFile *file, const char *const *names, size_t index, const Item **item) {
    if (names && !names[index])
        return fail(XM_ERR_ARGUMENT, "name %zu of the list is NULL", index);
    *item = names ? catalog_find(file, names[index]) : &file->items[index];
    if (!*item)
        return fail(XM_ERR_ARGUMENT, "it has no tensor \"%s\"", shown(names ? names[index] : "").text);
    if (!(*item)->dtype)
        return in_tensor((*item)->name,
                         fail(XM_ERR_UNSUPPORTED, "xmem lacks its dtype, %s", shown((*item)->type).text));
    return XM_OK;
}

static int compare_wishes(const void *left, const void *right) {
    const Wish *a = *(const Wish *const *)left;
    const Wish *b = *(const Wish *const *)right;
    int bodies = compare_sizes(a->item->body.number, b->item->body.number);
    return bodies != 0 ? bodies : (a > b) - (a < b);
}

/* Its time does not depend on how many other tensors the file has. */
static XStatus list_wishes(const Load *load, const char *const *names, size_t count) {
    Wish **sorted = load->by_body;
    for (size_t i = 0; i < count; i++) {
        TRY(find_item(load->file, names, i, &load->wishes[i].item));
        sorted[i] = &load->wishes[i];
    }
    qsort(sorted, count, sizeof(Wish *), compare_wishes);
    for (size_t i = 0; i < count; i++) {
        bool tied = i > 0 && sorted[i]->item->body.number == sorted[i - 1]->item->body.number;
        sorted[i]->first = tied ? sorted[i - 1]->first : sorted[i];
    }
    return XM_OK;
}

static void list_members(Load *load, size_t count) {
    for (Wish *wish = load->wishes; wish < load->wishes + count; wish++) {
        if (wish->first != wish)
            continue;
        const Item *item = wish->item;
        wish->member = load->member_count++;
        load->members[wish->member] = (Member){item};
        load->vectors[wish->member] = (Vector){item->dtype, item->body.length, item->body.entries};
    }
}

/* What a pool that spills cannot hold at once is read into the pool that it spills to. */
static XStatus make_wholes(Load *load) {
    for (;; load->to = pool_options(load->to)->spill_to) {
        TRY(stream_check_ready(stream_current(pool_device(load->to))));
        XStatus status = vectors_new_together(load->to, load->vectors, load->member_count, load->wholes);
        if (!pool_overflows(load->to, status, load->member_count))
            return status;
        for (size_t i = 0; i < load->member_count; i++) {
            xm_release(load->wholes[i]);
            load->wholes[i] = NULL;
        }
    }
}

static XStatus run_load(Load *load, const char *const *names, size_t count, XTensor **tensors) {
    TRY(list_wishes(load, names, count));
    list_members(load, count);
    XMem *home = load->to;
    TRY(make_wholes(load));
    for (size_t i = 0; i < count; i++) {
        const Wish *wish = &load->wishes[i];
        if (!(tensors[i] = tensor_view(load->wholes[wish->first->member], &wish->item->layout)))
            return noted_cause()->status;
    }
    TRY(fill_wholes(load));
    return home == load->to ? XM_OK
                            : flush_tensors(load->wholes, load->member_count, home, ON_CURRENT_STREAM);
}

/* `tensors` are NULL to begin with, and again after a failure. */
static XStatus load_tensors(const XFile *file, const char *const *names, size_t count, XMem *to,
                            XTensor **tensors) {
    if (!names && count != file->count)
        return fail(XM_ERR_ARGUMENT, "it has %zu tensors, and not %zu", file->count, count);
    if (count == 0)
        return XM_OK;
    Load load = {file,
                 to,
                 .wishes = calloc(count, sizeof(Wish)),
                 .by_body = calloc(count, sizeof(Wish *)),
                 .members = calloc(count, sizeof(Member)),
                 .vectors = calloc(count, sizeof(Vector)),
                 .wholes = list_new(count),
                 .uses = calloc(count, sizeof(Use)),
                 .pieces = calloc(count, 2 * sizeof(Piece))};
    bool made = load.wishes && load.by_body && load.members && load.vectors && load.wholes && load.uses &&
                load.pieces;
    XStatus status = made ? PROFILED("xmem load", run_load(&load, names, count, tensors)) : fail_records();
    for (size_t i = 0; status != XM_OK && i < count; i++) {
        xm_release(tensors[i]);
        tensors[i] = NULL;
    }
    list_release(load.wholes, count);
    free(load.wishes);
    free(load.by_body);
    free(load.members);
    free(load.vectors);
    free(load.uses);
    free(load.pieces);
    return status;
}

XStatus xm_file_load(const XFile *file, const char *const *names, size_t count, XMem *to, XTensor **tensors) {
    for (size_t i = 0; tensors && i < count; i++)
        tensors[i] = NULL;
    if (!file || !to)
        return MISSING();
    if (!tensors && count > 0)
        return REPORT(fail(XM_ERR_ARGUMENT, "the address for the %zu tensors is NULL", count));
    TRY(REPORT(in_file(file->path, load_tensors(file, names, count, to, tensors))));
    for (size_t i = 0; i < count; i++)
        DELIVER(tensors[i]);
    return XM_OK;
}

XTensor *xm_load_npy(const char *path, XMem *to) {
    if (!to)
        return MISSING_RESULT();
    XTensor *tensor = NULL;
    XFile *file = catalog_open(path, NPY_ONLY);
    if (file)
        (void)in_file(path, load_tensors(file, NULL, 1, to, &tensor));
    catalog_free(file);
    return DELIVER(tensor);
}
