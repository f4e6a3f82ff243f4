/* Loading: find the bodies that are wanted and how they are tied, have them placed, and hand out views. */
#include <stdlib.h>

#include "device/profile.h"
#include "io/formats.h"
#include "io/members.h"
#include "io/message.h"
#include "tensor/list.h"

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
    bool rereads;
    Wanted *wanted;
    Wanted **by_body;
    const Item **overlaid; /* room for the overlays' lists */
    size_t member_count;
    Member *members;
    XTensor **wholes;
    Piece *pieces;
    Meter meter;
} Load;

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

static XStatus tie_if_agreed(const Load *load, const Overlay *overlay, Wanted **wanted, size_t count) {
    const XFile *file = load->file;
    const Body *body = &overlay->items[0]->body;
    Input input;
    bool agrees = false;
    XStatus status = shard_enter(file, body->shard, &input);
    if (status == XM_OK)
        status = overlay_check(overlay, &input, &agrees);
    if (status == XM_OK && disk_below(load->to))
        overlay_forget(overlay, &input);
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
            TRY(tie_if_agreed(load, &overlay, &load->by_body[begin], end - begin));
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
        load->meter.total += whole->storage->bytes;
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

/* Whoever has a disk for a tier is short of memory, and the page cache cannot keep much of the host's. */
static bool spares_cache(const Load *load) {
    return disk_below(load->to) || load->to->traits.on_disk ||
           load->meter.total > device_host()->capacity / 2;
}

static XStatus run_load(Load *load, const char *const *names, size_t count, XTensor **tensors) {
    TRY(list_wanted(load, names, count));
    TRY(list_members(load, count));
    for (size_t i = 0; i < count; i++)
        if (!(tensors[i] = view_for(load, &load->wanted[i])))
            return noted_cause()->status;
    Move move;
    Reading reading = {load->file, &load->meter, spares_cache(load), load->pieces, &move};
    TRY(members_place(&reading, load->members, load->member_count, load->to, load->rereads));
    size_t uncounted = load->meter.total - load->meter.done; /* padding, and what stays in its file */
    return uncounted > 0 || load->meter.total == 0 ? meter_advance(&load->meter, uncounted) : XM_OK;
}

/* `tensors` are NULL to begin with, and again after a failure. */
static XStatus load_tensors(const XFile *file, const char *const *names, size_t count, XMem *to,
                            XTensor **tensors, XLoad options) {
    if (!names && count != file->count)
        return fail(XM_ERR_ARGUMENT, "it has %zu tensors, and not %zu", file->count, count);
    if (options.rereads && !disk_below(to))
        return fail(XM_ERR_ARGUMENT,
                    "only a pool that spills to a disk, directly or through others, can reread it");
    if (count == 0)
        return XM_OK;
    Load load = {file,
                 to,
                 options.rereads,
                 .wanted = calloc(count, sizeof(Wanted)),
                 .by_body = calloc(count, sizeof(Wanted *)),
                 .overlaid = calloc(count, sizeof(Item *)),
                 .members = calloc(count, sizeof(Member)),
                 .wholes = list_new(count),
                 .pieces = calloc(count, 2 * sizeof(Piece)),
                 .meter = {options.progress, options.payload}};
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
