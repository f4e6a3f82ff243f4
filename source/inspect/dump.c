/* A pool as JSON. Jansson takes over each value that it is handed, and a NULL one fails whatever it is put
 * in, so a failed allocation carries through to the end. */
#include <inttypes.h>
#include <jansson.h>

#include "inspect/snapshot.h"
#include "tensor/element.h"
#include "xmem/inspect.h"

enum { FORMAT_VERSION = 1 };

static json_t *size_json(size_t size) {
    return json_integer((json_int_t)min_size(size, INT64_MAX));
}

/* The array with one more item, or NULL. */
static json_t *appended(json_t *array, json_t *item) {
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

static json_t *shape_json(const XShape *shape) {
    json_t *dims = json_array();
    for (int axis = 0; axis < shape->rank; axis++)
        dims = appended(dims, json_integer(shape->dim[axis]));
    return dims;
}

static json_t *tenants_json(const NamedData *first) {
    json_t *named = json_array();
    for (const NamedData *data = first; data; data = data->next) {
        json_t *item = json_pack("{s:s, s:s, s:o, s:b, s:b, s:o, s:o, s:b}", //
                                 "name", data->name,                         //
                                 "dtype", dtype_text(data->dtype).text,      //
                                 "shape", shape_json(&data->shape),          //
                                 "sparse", data->sparse,                     //
                                 "mirror", data->mirror,                     //
                                 "offset", size_json(data->offset),          //
                                 "bytes", size_json(data->bytes),            //
                                 "spilled", data->spilled);
        named = appended(named, item);
    }
    return named;
}

/* An address is text, since many readers keep only 53 bits of a number. */
static json_t *plot_json(const BlockEntry *entry) {
    static const char *const uses[] = {
        [BLOCK_FREE] = "free", [BLOCK_PENDING] = "pending", [BLOCK_RAW] = "raw", [BLOCK_TENSOR] = "tensor"};
    return json_pack("{s:o, s:o, s:s, s:o, s:o, s:o}",                                        //
                     "address", json_sprintf("0x%" PRIxPTR, (uintptr_t)entry->block.address), //
                     "bytes", size_json(entry->block.bytes),                                  //
                     "use", uses[entry->block.use],                                           //
                     "locks", size_json(entry->locks),                                        //
                     "sharers", size_json(entry->sharers),                                    //
                     "tensors", tenants_json(entry->named));
}

static json_t *plots_json(const Snapshot *snapshot) {
    json_t *entries = json_array();
    for (size_t i = 0; entries && i < snapshot->entry_count; i++)
        entries = appended(entries, plot_json(&snapshot->entries[i]));
    return entries;
}

static json_t *options_json(const XMem *pool) {
    const XMemOptions *options = pool_options(pool);
    return json_pack("{s:s, s:o, s:o, s:b, s:b, s:b}",        //
                     "kind", arena_kind_name(pool->arena),    //
                     "limit", size_json(options->limit),      //
                     "step", size_json(pool->traits.step),    //
                     "source", options->source != NULL,       //
                     "placement", options->placement != NULL, //
                     "debug", options->debug);
}

static json_t *counters_json(const size_t *counters) {
    return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:o}",                              //
                     "live_bytes", size_json(counters[XM_LIVE_BYTES]),                   //
                     "live_blocks", size_json(counters[XM_LIVE_BLOCKS]),                 //
                     "reserved_bytes", size_json(counters[XM_RESERVED_BYTES]),           //
                     "peak_live_bytes", size_json(counters[XM_PEAK_LIVE_BYTES]),         //
                     "peak_reserved_bytes", size_json(counters[XM_PEAK_RESERVED_BYTES]), //
                     "system_calls", size_json(counters[XM_SYSTEM_CALLS]),               //
                     "spilled_bytes", size_json(counters[XM_SPILLED_BYTES]));
}

static XStatus write_dump(Snapshot *snapshot, FILE *file) {
    json_t *dump = json_pack("{s:i, s:i, s:o, s:o, s:o}",                   //
                             "version", FORMAT_VERSION,                     //
                             "device", pool_device(snapshot->pool)->id,     //
                             "options", options_json(snapshot->pool),       //
                             "counters", counters_json(snapshot->counters), //
                             "blocks", plots_json(snapshot));
    bool written = dump && json_dumpf(dump, file, JSON_INDENT(2)) == 0 && fputc('\n', file) != EOF;
    json_decref(dump);
    return written ? XM_OK
                   : fail(XM_ERR_NO_MEMORY, "the host has no memory left for the JSON of %zu blocks",
                          snapshot->entry_count);
}

XStatus xm_pool_dump(XMem *pool, FILE *file) {
    return pool ? REPORT(snapshot_write(pool, write_dump, file)) : MISSING();
}
