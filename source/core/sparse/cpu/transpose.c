/* The entries are first dealt into bands of columns, few enough for the cache to hold the end of each. Then a
 * band, which fits the cache, is dealt into its columns. */
#include "core/sparse/cpu/transpose.h"

#include "base/workers.h"
#include "core/sparse/entries.h"
#include "tensor/acquire.h"

enum { USUAL_BANDS = 256, MOST_BANDS = 1024, WIDEST_BAND = 8192, SHORTEST_PART = 1 << 14 };

/* The bands are more than a processor can follow by itself. */
enum { PLACES_AHEAD = 16 };

bool suits_counting(int64_t width, int64_t entries) {
    enum { COLUMNS_WORTH_AN_ENTRY = 8 };
    return width <= (int64_t)MOST_BANDS * WIDEST_BAND && width / COLUMNS_WORTH_AN_ENTRY < entries;
}

typedef struct {
    int64_t *keys;
    char *values;
} Entries;

typedef struct {
    Divider width;
    int64_t height;
    size_t element_bytes;
    size_t entries, part_length, parts, bands;
    unsigned band_bits;
    int64_t *places; /* [parts, bands]: counts at first, and once they are dealt where each part's end */
    Entries source, banded, sorted;
} Transposing;

static inline int64_t column_of(Divider width, int64_t key) {
    return key - quotient_by(width, key) * width.divisor;
}

static inline void move_value(Entries to, int64_t place, Entries from, size_t entry, size_t bytes) {
    if (bytes == sizeof(float))
        memcpy(to.values + (size_t)place * sizeof(float), from.values + entry * sizeof(float), sizeof(float));
    else if (bytes == sizeof(double))
        memcpy(to.values + (size_t)place * sizeof(double), from.values + entry * sizeof(double),
               sizeof(double));
    else
        memcpy(to.values + (size_t)place * bytes, from.values + entry * bytes, bytes);
}

static void count_bands(void *context, size_t begin, size_t end) {
    const Transposing job = *(Transposing *)context;
    int64_t *counts = job.places + begin / job.part_length * job.bands;
    for (size_t entry = begin; entry < end; entry++)
        counts[column_of(job.width, job.source.keys[entry]) >> job.band_bits]++;
}

static void deal_to_bands(void *context, size_t begin, size_t end) {
    const Transposing job = *(Transposing *)context;
    int64_t *places = job.places + begin / job.part_length * job.bands;
    for (size_t entry = begin; entry < end; entry++) {
        int64_t key = job.source.keys[entry];
        int64_t place = places[column_of(job.width, key) >> job.band_bits]++;
        __builtin_prefetch(job.banded.keys + place + PLACES_AHEAD, 1);
        __builtin_prefetch(job.banded.values + (size_t)(place + PLACES_AHEAD) * job.element_bytes, 1);
        job.banded.keys[place] = key;
        move_value(job.banded, place, job.source, entry, job.element_bytes);
    }
}

/* Turns counts into the places where each part's items go: those of all parts for one bucket, then the next.
 */
static void place_counts(int64_t *counts, size_t parts, size_t buckets, int64_t place) {
    for (size_t bucket = 0; bucket < buckets; bucket++) {
        for (size_t part = 0; part < parts; part++) {
            int64_t count = counts[part * buckets + bucket];
            counts[part * buckets + bucket] = place;
            place += count;
        }
    }
}

static void deal_to_columns(void *context, size_t first_band, size_t end_band) {
    const Transposing job = *(Transposing *)context;
    const int64_t *band_ends = job.places + (job.parts - 1) * job.bands;
    size_t columns = (size_t)1 << job.band_bits;
    int64_t places[WIDEST_BAND];
    for (size_t band = first_band; band < end_band; band++) {
        size_t begin = band > 0 ? (size_t)band_ends[band - 1] : 0;
        size_t end = (size_t)band_ends[band];
        memset(places, 0, columns * sizeof *places);
        for (size_t entry = begin; entry < end; entry++) {
            places[(size_t)column_of(job.width, job.banded.keys[entry]) & (columns - 1)]++;
            __builtin_prefetch(job.sorted.keys + entry, 1);
            __builtin_prefetch(job.sorted.values + entry * job.element_bytes, 1);
        }
        place_counts(places, 1, columns, (int64_t)begin);
        for (size_t entry = begin; entry < end; entry++) {
            int64_t row = quotient_by(job.width, job.banded.keys[entry]);
            int64_t column = job.banded.keys[entry] - row * job.width.divisor;
            int64_t place = places[(size_t)column & (columns - 1)]++;
            job.sorted.keys[place] = column * job.height + row;
            move_value(job.sorted, place, job.banded, entry, job.element_bytes);
        }
    }
}

static Transposing plan(const XTensor *source, int64_t width) {
    Transposing job = {divider_of(width), tensor_count(source) / width, source->element_bytes,
                       (size_t)source->storage->entries};
    job.part_length = max_size(divide_up(job.entries, 2 * workers_available()), SHORTEST_PART);
    job.parts = divide_up(job.entries, job.part_length);
    job.band_bits = floor_log2(clamp_size(2 * (size_t)(width - 1) / USUAL_BANDS, 1, WIDEST_BAND));
    job.bands = ((size_t)(width - 1) >> job.band_bits) + 1;
    return job;
}

static Entries entries_at(char *data, size_t count) {
    return (Entries){(int64_t *)data, data + sparse_values_offset((int64_t)count)};
}

/* The workspace holds the places, and then the entries in their bands. */
static XStatus run(Transposing *job, XTensor *sorted, const XTensor *source, XTensor *workspace) {
    Use uses[] = {{sorted, XM_WRITE}, {workspace, XM_WRITE}, {source, XM_READ}};
    TRY(uses_acquire(uses, COUNT_OF(uses), NULL));
    size_t place_bytes = job->parts * job->bands * sizeof *job->places;
    job->sorted = entries_at(uses[0].data, job->entries);
    job->places = memset(uses[1].data, 0, place_bytes);
    job->banded = entries_at(uses[1].data + place_bytes, job->entries);
    job->source = entries_at(uses[2].data, job->entries);
    workers_for(job->entries, job->part_length, count_bands, job);
    place_counts(job->places, job->parts, job->bands, 0);
    workers_for(job->entries, job->part_length, deal_to_bands, job);
    workers_for(job->bands, divide_up(job->bands * SHORTEST_PART, job->entries), deal_to_columns, job);
    uses_release(uses, COUNT_OF(uses), NULL);
    return XM_OK;
}

XStatus transpose_by_counting(XTensor *sorted, const XTensor *source, int64_t width) {
    Transposing job = plan(source, width);
    size_t words = job.parts * job.bands + divide_up(sorted->storage->bytes, sizeof(int64_t));
    XTensor *workspace = tensor_scratch(result_pool(sorted), XM_I64, 1, (int64_t[]){(int64_t)words});
    XStatus status = workspace ? run(&job, sorted, source, workspace) : noted_cause()->status;
    xm_release(workspace);
    return status;
}
