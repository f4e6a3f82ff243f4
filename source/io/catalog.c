#include "io/catalog.h"

#include <jansson.h>
#include <stdlib.h>
#include <unistd.h>

#include "io/message.h"

XStatus catalog_add(XFile *file, Item item, const char *name, const char *type) {
    if (file->count == file->room) {
        size_t room = max_size(2 * file->room, 16);
        Item *items = realloc(file->items, room * sizeof *items);
        if (!items)
            return fail_records();
        file->items = items;
        file->room = room;
    }
    item.name = strdup(name);
    item.type = strdup(type);
    item.arrival = file->arrivals++;
    file->items[file->count++] = item;
    return item.name && item.type ? XM_OK : fail_records();
}

void item_drop(Item *item) {
    free(item->name);
    free(item->type);
    free(item->sharing);
    item->name = item->type = NULL;
    item->sharing = NULL;
}

XStatus catalog_add_metadata(XFile *file, const char *key, const char *value) {
    size_t count = file->metadata_count;
    if (count == 0 || is_power_of_two(count)) {
        char **metadata = realloc(file->metadata, (2 * count + 3) * sizeof(char *));
        if (!metadata)
            return fail_records();
        file->metadata = metadata;
    }
    char **pair = &file->metadata[count];
    pair[0] = strdup(key);
    pair[1] = strdup(value);
    pair[2] = NULL;
    file->metadata_count += 2;
    return pair[0] && pair[1] ? XM_OK : fail_records();
}

static int compare_places(const void *left, const void *right) {
    const Item *a = left;
    const Item *b = right;
    return a->body.number != b->body.number ? compare_sizes(a->body.number, b->body.number)
                                            : compare_sizes(a->arrival, b->arrival);
}

static int compare_names(const void *left, const void *right) {
    return strcmp((*(const Item *const *)left)->name, (*(const Item *const *)right)->name);
}

static XStatus name_leaders(const XFile *file) {
    const Item **leaders = calloc(file->group_count + 1, sizeof(Item *));
    if (!leaders)
        return fail_records();
    for (const Item *item = file->items; item < file->items + file->count; item++) {
        const Item **leader = item->sharing ? &leaders[item->sharing->group] : NULL;
        if (leader && (!*leader || item->sharing->rank < (*leader)->sharing->rank))
            *leader = item;
    }
    for (Item *item = file->items; item < file->items + file->count; item++)
        if (item->sharing && leaders[item->sharing->group] != item)
            item->tied_to = leaders[item->sharing->group]->name;
    free(leaders);
    return XM_OK;
}

XStatus catalog_finish(XFile *file) {
    size_t kept = 0;
    for (size_t i = 0; i < file->count; i++)
        if (file->items[i].name)
            file->items[kept++] = file->items[i];
    file->count = kept;
    if (kept == 0)
        return XM_OK;
    qsort(file->items, kept, sizeof *file->items, compare_places);
    file->by_name = calloc(kept, sizeof(Item *));
    if (!file->by_name)
        return fail_records();
    for (Item *item = file->items, *first = item; item < file->items + kept; item++) {
        first = item->body.number == first->body.number ? first : item;
        item->tied_to = item == first ? NULL : first->name;
        file->by_name[item - file->items] = item;
    }
    qsort(file->by_name, kept, sizeof(Item *), compare_names);
    for (size_t i = 1; i < kept; i++)
        if (compare_names(&file->by_name[i - 1], &file->by_name[i]) == 0)
            return fail(XM_ERR_FILE, "two tensors are named \"%s\"", shown(file->by_name[i]->name).text);
    return name_leaders(file);
}

static int compare_with_name(const void *name, const void *item) {
    return strcmp(name, (*(const Item *const *)item)->name);
}

const Item *catalog_find(const XFile *file, const char *name) {
    const Item **found =
        file->count > 0 ? bsearch(name, file->by_name, file->count, sizeof(Item *), compare_with_name) : NULL;
    return found ? *found : NULL;
}

XStatus shard_enter(const XFile *file, size_t shard, Input *input) {
    const Shard *known = &file->shards[shard];
    *input = known->input;
    if (known->path)
        TRY(input_open(input, file->folder, known->path));
    return input_check_unchanged(input, &known->input.as_opened);
}

XStatus shard_leave(const XFile *file, size_t shard, Input *input, XStatus status) {
    const Shard *known = &file->shards[shard];
    if (status == XM_OK)
        status = input_check_unchanged(input, &known->input.as_opened);
    if (!known->path)
        return status;
    input_close(input);
    return in_file(known->path, status);
}

void catalog_free(XFile *file) {
    if (!file)
        return;
    for (size_t i = 0; i < file->count; i++)
        item_drop(&file->items[i]);
    for (size_t i = 0; i < file->metadata_count; i++)
        free(file->metadata[i]);
    for (size_t i = 0; i < file->shard_count; i++) {
        input_close(&file->shards[i].input);
        if (file->shards[i].disk)
            disk_release(file->shards[i].disk);
        free(file->shards[i].path);
    }
    if (file->folder >= 0)
        close(file->folder);
    json_decref(file->stale);
    free(file->items);
    free(file->by_name);
    free(file->metadata);
    free(file->shards);
    free(file->path);
    free(file);
}
