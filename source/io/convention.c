/* Reading what xmem adds to safetensors, as docs/files.md describes it. Nothing that it claims is trusted. */
#include <inttypes.h>
#include <stdlib.h>

#include "io/formats.h"
#include "io/message.h"

enum { MOST_LANES = 1 << 16 };

#define ABOUT "the metadata \"" CONVENTION_KEY "\""

static XStatus check_sections(const json_t *convention) {
    static const char *const sections[] = {"elements", "sparse", "views"};
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        const json_t *section = json_object_get(convention, sections[i]);
        if (section && !json_is_object(section))
            return fail(XM_ERR_FILE, "\"%s\" in " ABOUT " is not an object", sections[i]);
    }
    static const char *const lists[] = {"unlisted", "ties"};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        const json_t *list = json_object_get(convention, lists[i]);
        if (list && !json_is_array(list))
            return fail(XM_ERR_FILE, "\"%s\" in " ABOUT " is not a list", lists[i]);
    }
    return XM_OK;
}

bool is_convention(const char *key, const json_t *value) {
    return strcmp(key, CONVENTION_KEY) == 0 && json_is_string(value) && json_string_value(value)[0] == '{';
}

XStatus convention_parse(const json_t *metadata, json_t **convention) {
    const json_t *text = json_object_get(metadata, CONVENTION_KEY);
    if (!is_convention(CONVENTION_KEY, text))
        return XM_OK;
    TRY(parse_object(ABOUT, json_string_value(text), json_string_length(text), convention));
    int64_t version = json_integer_value(json_object_get(*convention, "version"));
    if (version < 1)
        return fail(XM_ERR_FILE, ABOUT " has no version");
    if (version > CONVENTION_VERSION)
        return fail(XM_ERR_FILE, ABOUT " is of version %" PRId64 ", and this library reads only up to %d",
                    version, CONVENTION_VERSION);
    return check_sections(*convention);
}

typedef struct {
    bool complex, unpaired;
    int64_t lanes;
} Element;

static XStatus read_element(const json_t *description, Element *element) {
    const json_t *complex = json_object_get(description, "complex");
    const json_t *unpaired = json_object_get(description, "unpaired");
    const json_t *lanes = json_object_get(description, "lanes");
    *element =
        (Element){json_is_true(complex), json_is_true(unpaired), lanes ? json_integer_value(lanes) : 1};
    if ((description && !json_is_object(description)) || (complex && !json_is_boolean(complex)) ||
        (unpaired && !json_is_boolean(unpaired)) || element->lanes < 1 || element->lanes > MOST_LANES)
        return fail(XM_ERR_FILE, ABOUT " gives it elements that cannot be");
    return XM_OK;
}

XStatus convention_fold(const json_t *convention, const char *name, XDType *dtype, int *rank, int64_t *dims) {
    Element element;
    TRY(read_element(json_object_get(json_object_get(convention, "elements"), name), &element));
    if (*dtype == XM_F4_E2M1 && !element.unpaired && *rank > 0 && dims[*rank - 1] % 2 == 0) {
        *dtype = XM_F4_E2M1X2;
        dims[*rank - 1] /= 2;
    }
    int left = *rank;
    bool fits = (!element.complex || (*dtype == XM_F64 && left > 0 && dims[--left] == 2)) &&
                (element.lanes == 1 || (*dtype && left > 0 && dims[--left] == element.lanes));
    if (fits) {
        *dtype = XM_VEC(element.complex ? XM_C128 : *dtype, element.lanes);
        *rank = left;
    }
    /* A tensor that another program has changed is taken as it is stored, but views would count amiss in it.
     */
    if (!fits && json_object_get(convention, "views"))
        return fail(XM_ERR_FILE, "its type or shape does not fit the elements that " ABOUT " gives it");
    return XM_OK;
}

typedef struct {
    XFile *file;
    json_t *places; /* of the items that are not views, by name */
    json_t *viewed; /* the names of those that have views */
} Rewrite;

static XStatus note_place(const Rewrite *rewrite, size_t place) {
    const char *name = rewrite->file->items[place].name;
    return json_object_set_new(rewrite->places, name, json_integer((json_int_t)place)) == 0 ? XM_OK
                                                                                            : fail_records();
}

/* NULL if there is none. */
static Item *item_named(const Rewrite *rewrite, const char *name) {
    const json_t *place = json_object_get(rewrite->places, name);
    Item *item = place ? &rewrite->file->items[json_integer_value(place)] : NULL;
    return item && item->name ? item : NULL;
}

/* `role` says what the convention wants it for. */
static XStatus find_item(const Rewrite *rewrite, const char *role, const char *name, Item **item) {
    if (!name)
        return fail(XM_ERR_FILE, "the name of %s is missing, or not a string", role);
    *item = item_named(rewrite, name);
    return *item ? XM_OK
                 : fail(XM_ERR_FILE, "the file has no tensor \"%s\" to be %s", shown(name).text, role);
}

static const char *string_at(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

/* A stride that leads nowhere is replaced, so that it cannot overflow in later arithmetic. */
static XStatus read_layout(const json_t *description, size_t element_bytes, Layout *layout) {
    Layout claimed;
    int stride_count = 0;
    TRY(read_numbers(description, "shape", XM_MAX_RANK, &claimed.rank, claimed.dim));
    TRY(read_numbers(description, "strides", XM_MAX_RANK, &stride_count, claimed.stride));
    if (stride_count != claimed.rank)
        return fail(XM_ERR_FILE, "it has %d axes and %d strides", claimed.rank, stride_count);
    TRY(check_claimed_dims(claimed.rank, claimed.dim, element_bytes));
    layout_row_major(layout, claimed.rank, claimed.dim);
    for (int axis = 0; dims_count(claimed.rank, claimed.dim) > 0 && axis < claimed.rank; axis++)
        if (claimed.dim[axis] > 1)
            layout->stride[axis] = claimed.stride[axis];
    return XM_OK;
}

static XStatus read_view(const json_t *description, size_t element_bytes, Layout *layout) {
    const json_t *offset = json_object_get(description, "offset");
    if (!json_is_integer(offset))
        return fail(XM_ERR_FILE, "\"offset\" is missing, or not a whole number");
    TRY(read_layout(description, element_bytes, layout));
    layout->offset = json_integer_value(offset);
    return XM_OK;
}

/* Each key below the bound must stand for exactly one element. */
static XStatus check_covers(const Layout *layout, int64_t length) {
    int64_t count = dims_count(layout->rank, layout->dim);
    int64_t reached = 1;
    for (int pass = 0; pass < layout->rank; pass++)
        for (int axis = 0; axis < layout->rank; axis++)
            if (layout->stride[axis] == reached)
                reached *= layout->dim[axis];
    if (count != length || reached < count || layout->offset != 0)
        return fail(XM_ERR_FILE, "shape %s with strides %s is no order of its %" PRId64 " sparse elements",
                    dims_text(layout->rank, layout->dim).text, dims_text(layout->rank, layout->stride).text,
                    length);
    return XM_OK;
}

static XStatus check_within(const Layout *layout, int64_t length) {
    int64_t last = layout->offset;
    bool fits = last >= 0 && dims_count(layout->rank, layout->dim) > 0;
    for (int axis = 0; fits && axis < layout->rank; axis++) {
        int64_t reach = 0;
        fits = checked_multiply(layout->dim[axis] - 1, layout->stride[axis], &reach) &&
               !__builtin_add_overflow(last, reach, &last);
    }
    if (!fits || last >= length)
        return fail(XM_ERR_FILE,
                    "shape %s with strides %s from %" PRId64 " is not within the %" PRId64
                    " elements of its base",
                    dims_text(layout->rank, layout->dim).text, dims_text(layout->rank, layout->stride).text,
                    layout->offset, length);
    return XM_OK;
}

static bool is_dense_vector(const Item *item) {
    return item->layout.rank == 1 && item->body.entries == STORAGE_DENSE;
}

static bool is_gone(const Rewrite *rewrite, const char *name) {
    return name && !item_named(rewrite, name);
}

/* The keys themselves are checked when they are loaded. What another program has left of a sparse tensor, or
 * stored under its name, is taken as it is. */
static XStatus add_sparse(const Rewrite *rewrite, const char *name, const json_t *description) {
    if (item_named(rewrite, name) || is_gone(rewrite, string_at(description, "keys")) ||
        is_gone(rewrite, string_at(description, "values")))
        return XM_OK;
    Item *keys = NULL;
    Item *values = NULL;
    TRY(find_item(rewrite, "its keys", string_at(description, "keys"), &keys));
    TRY(find_item(rewrite, "its values", string_at(description, "values"), &values));
    if (keys == values || keys->dtype != XM_I64 || !is_dense_vector(keys) || !is_dense_vector(values) ||
        keys->body.length != values->body.length)
        return fail(XM_ERR_FILE, "its keys and values are not two vectors of one length, the first of I64");
    Item sparse = *values;
    TRY(read_layout(description, 1, &sparse.layout));
    sparse.body.entries = keys->body.length;
    sparse.body.keys_position = keys->body.position;
    sparse.body.length = dims_count(sparse.layout.rank, sparse.layout.dim);
    TRY(check_covers(&sparse.layout, sparse.body.length));
    item_drop(keys);
    size_t place_of_values = (size_t)(values - rewrite->file->items);
    TRY(catalog_add(rewrite->file, sparse, name, values->type));
    item_drop(&rewrite->file->items[place_of_values]);
    return note_place(rewrite, rewrite->file->count - 1);
}

/* A tensor that another program has stored under the view's name goes before it. */
static XStatus add_view(const Rewrite *rewrite, const char *name, const json_t *description) {
    Item *base = NULL;
    TRY(find_item(rewrite, "its base", string_at(description, "base"), &base));
    Item view = *base;
    bool dense = base->body.entries == STORAGE_DENSE;
    TRY(read_view(description, dense ? max_size(xm_dtype_size(base->dtype), 1) : 1, &view.layout));
    TRY((dense ? check_within : check_covers)(&view.layout, base->body.length));
    if (json_object_set(rewrite->viewed, base->name, json_true()) != 0)
        return fail_records();
    return item_named(rewrite, name) ? XM_OK : catalog_add(rewrite->file, view, name, base->type);
}

static XStatus for_each_member(const Rewrite *rewrite, json_t *section,
                               XStatus (*take)(const Rewrite *, const char *name,
                                               const json_t *description)) {
    const char *name = NULL;
    json_t *description = NULL;
    json_object_foreach(section, name, description) {
        TRY(in_tensor(name, take(rewrite, name, description)));
    }
    return XM_OK;
}

static XStatus drop_unlisted(const Rewrite *rewrite, const json_t *names) {
    for (size_t i = 0; i < json_array_size(names); i++) {
        Item *base = NULL;
        TRY(find_item(rewrite, "an unlisted base", json_string_value(json_array_get(names, i)), &base));
        if (!json_object_get(rewrite->viewed, base->name))
            return in_tensor(base->name, fail(XM_ERR_FILE, "it is unlisted, but is no view's base"));
        item_drop(base);
    }
    return XM_OK;
}

/* ---- ties: only hints, since each tensor is stored whole, and another program may have changed any ---- */

/* Gaps between the elements of tied tensors take memory, and nothing in the file. */
static const size_t MOST_GAP_BYTES = 1024 * MIB;

typedef struct {
    const Item *first;
    size_t count;
    size_t begin, end, stored; /* in bytes of memory */
} Group;

static bool can_join(const Group *group, const Item *item, const Layout *view) {
    const Item *first = group->first ? group->first : item;
    return item->dtype && !item->sharing && item->dtype == first->dtype &&
           item->body.entries == first->body.entries &&
           (item->body.entries == STORAGE_DENSE || item->body.length == first->body.length) &&
           view->rank == item->layout.rank &&
           memcmp(view->dim, item->layout.dim, (size_t)view->rank * sizeof *view->dim) == 0;
}

static XStatus join(const Rewrite *rewrite, Group *group, const char *name, const json_t *description) {
    Layout view;
    TRY(read_view(description, 1, &view));
    Item *item = item_named(rewrite, name);
    if (!item || !can_join(group, item, &view))
        return XM_OK;
    if (item->body.entries == STORAGE_DENSE) {
        size_t size = xm_dtype_size(item->dtype);
        TRY(check_within(&view, INT64_MAX / (int64_t)size));
        size_t begin = (size_t)view.offset * size;
        group->begin = group->first ? min_size(group->begin, begin) : begin;
        group->end =
            max_size(group->end, begin + (size_t)strides_span(view.rank, view.dim, view.stride) * size);
        group->stored += (size_t)item->body.length * size;
    } else {
        view = item->layout;
    }
    item->sharing = malloc(sizeof *item->sharing);
    if (!item->sharing)
        return fail_records();
    *item->sharing = (Sharing){rewrite->file->group_count, group->count++, view};
    group->first = group->first ? group->first : item;
    return XM_OK;
}

static void dissolve(const Rewrite *rewrite, json_t *members) {
    const char *name = NULL;
    json_t *description = NULL;
    json_object_foreach(members, name, description) {
        Item *item = item_named(rewrite, name);
        if (item && item->sharing && item->sharing->group == rewrite->file->group_count) {
            free(item->sharing);
            item->sharing = NULL;
        }
    }
}

static XStatus add_group(const Rewrite *rewrite, json_t *members) {
    if (!json_is_object(members))
        return fail(XM_ERR_FILE, "a group of \"ties\" in " ABOUT " is not an object");
    XFile *file = rewrite->file;
    file->group_count++;
    Group group = {0};
    const char *name = NULL;
    json_t *description = NULL;
    json_object_foreach(members, name, description) {
        TRY(in_tensor(name, join(rewrite, &group, name, description)));
    }
    size_t gaps = max_size(group.end - group.begin, group.stored) - group.stored;
    if (gaps > MOST_GAP_BYTES - file->gap_bytes)
        dissolve(rewrite, members);
    else
        file->gap_bytes += gaps;
    return XM_OK;
}

static XStatus apply(const Rewrite *rewrite, json_t *convention, size_t first) {
    for (size_t place = first; place < rewrite->file->count; place++)
        TRY(note_place(rewrite, place));
    TRY(for_each_member(rewrite, json_object_get(convention, "sparse"), add_sparse));
    TRY(for_each_member(rewrite, json_object_get(convention, "views"), add_view));
    TRY(drop_unlisted(rewrite, json_object_get(convention, "unlisted")));
    json_t *ties = json_object_get(convention, "ties");
    for (size_t i = 0; i < json_array_size(ties); i++)
        TRY(add_group(rewrite, json_array_get(ties, i)));
    return XM_OK;
}

XStatus convention_apply(json_t *convention, XFile *file, size_t first) {
    Rewrite rewrite = {file, json_object(), json_object()};
    XStatus status = rewrite.places && rewrite.viewed ? apply(&rewrite, convention, first) : fail_records();
    json_decref(rewrite.places);
    json_decref(rewrite.viewed);
    return status;
}
