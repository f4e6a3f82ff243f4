/* What an open file holds. The reader of each format fills this in and checks it against the file's size, so
 * that loading knows no format. */
#ifndef XMEM_IO_CATALOG_H
#define XMEM_IO_CATALOG_H

#include "io/input.h"
#include "tensor/layout.h"
#include "tensor/storage.h"
#include "xmem/file.h"

/* The data behind one tensor, or behind several that are tied. */
typedef struct {
    size_t number; /* tells it from the others, and rises with its place in the files */
    size_t shard;
    size_t position, bytes; /* of the values */
    int64_t length;         /* in elements; for sparse data, the bound of its keys */
    int64_t entries;        /* or STORAGE_DENSE */
    size_t keys_position;
} Body;

/* Where a stored tensor lay in the memory that it shared with the others of its group. */
typedef struct {
    size_t group; /* from 1 */
    size_t rank;  /* within the group */
    Layout view;
} Sharing;

typedef struct {
    char *name; /* NULL once it is dropped */
    char *type;
    XDType dtype;
    Body body;
    Layout layout;
    size_t arrival;
    Sharing *sharing; /* or NULL */
    const char *tied_to;
} Item;

typedef struct {
    char *path;  /* from the catalog's folder */
    Input input; /* kept open only in a lone file: a model may have more than a process can open */
    bool missing;
    Disk *_Atomic disk; /* the same file, once tensors have been left in it */
} Shard;

struct XFile {
    char *path;
    int folder; /* an index's, or -1 */
    Shard *shards;
    size_t shard_count;
    Item *items;
    size_t count, room, arrivals;
    const Item **by_name;
    size_t group_count, gap_bytes; /* of the ties */
    struct json_t
        *stale; /* the names that an index has and its shards have not, each with its shard's path */
    char **metadata;
    size_t metadata_count; /* keys and values */
    size_t swapped_bytes;  /* the size of the numbers if their bytes are in reverse order, or 0 */
};

/* Adds a copy of the item with copies of the two strings, which may move those that are there. */
XStatus catalog_add(XFile *file, Item item, const char *name, const char *type);
void item_drop(Item *item);

XStatus catalog_add_metadata(XFile *file, const char *key, const char *value);

/* Comes last: puts the items in the order of their data, and refuses a name that two of them have. */
XStatus catalog_finish(XFile *file);

/* NULL if there is none. */
const Item *catalog_find(const XFile *file, const char *name);

/* Gives the shard's input, if it is as it was when the file was opened. After a failure too, shard_leave
 * comes next: it passes a status on, says where that arose, and fails if the shard has changed meanwhile. */
XStatus shard_enter(const XFile *file, size_t shard, Input *input);
XStatus shard_leave(const XFile *file, size_t shard, Input *input, XStatus status);

/* For messages. */
static inline const char *shard_path(const XFile *file, size_t shard) {
    return file->shards[shard].path ? file->shards[shard].path : file->path;
}

/* Frees the file too. NULL is ignored. */
void catalog_free(XFile *file);

/* As dims_check, but the fault is the file's. */
static inline XStatus check_claimed_dims(int rank, const int64_t *dims, size_t element_bytes) {
    return dims_check(rank, dims, element_bytes) == XM_OK ? XM_OK
                                                          : fail(XM_ERR_FILE, "%s", noted_cause()->text);
}

#endif
