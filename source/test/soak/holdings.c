#include "test/soak/holdings.h"

#include "base/records.h"
#include "buffer/buffer.h"
#include "device/stream_record.h"
#include "tensor/shard.h"
#include "test/sim/sim.h"
#include "test/support/sample.h"

/* The library keeps records, streams, events and staging slots for as many as it has ever needed at once. So
 * a busier moment can add some, but no bound here depends on the length of the run. */
static const struct {
    const char *name;
    size_t most_growth;
    bool simulated;
} kinds[HOLDINGS] = {
    [HOST_BYTES] = {"bytes of host records", 512 * KIB},
    [STREAM_RECORDS] = {"records of streams", 48},
    [PEAK_BYTES] = {"bytes of the pools' peaks", 128 * MIB},
    [DEVICE_BYTES] = {"bytes of the devices", 0, true},
    [PINNED_BYTES] = {"pinned bytes", 96 * MIB, true},
    [DEVICE_STREAMS] = {"streams beside the library's own", 0, true},
    [DEVICE_EVENTS] = {"events", 4096, true},
};

void check_at_rest(XMem *const *pools, size_t count) {
    CHECK_OK(xm_sync(XM_CPU));
    const char *fault = sim_take_fault();
    CHECK_THAT(!fault, "the simulated device has seen a fault: %s", fault);
    for (size_t i = 0; i < count; i++) {
        buffers_verify(pools[i]);
        size_t spilled = xm_pool_stat(pools[i], XM_SPILLED_BYTES);
        CHECK_THAT(live_blocks(pools[i]) == 0 && live_bytes(pools[i]) == 0 && spilled == 0,
                   "pool %zu is left with %zu bytes in %zu blocks, and %zu spilled", i, live_bytes(pools[i]),
                   live_blocks(pools[i]), spilled);
    }
}

static size_t count_permanent_streams(void) {
    size_t count = 0;
    for (size_t number = 1; number <= stream_count(); number++) {
        const XStream *stream = stream_by_number(number);
        count += stream->permanent && stream->queue.handle && stream->queue.device->backend == &sim_backend;
    }
    return count;
}

Holdings holdings_measure(XMem *const *pools, size_t count) {
    Holdings holdings = {0};
    for (size_t i = 0; i < count; i++) {
        CHECK_OK(xm_pool_trim(pools[i]));
        CHECK_THAT(reserved_bytes(pools[i]) == 0, "pool %zu keeps %zu bytes after a trim", i,
                   reserved_bytes(pools[i]));
        holdings.of[PEAK_BYTES] += xm_pool_stat(pools[i], XM_PEAK_RESERVED_BYTES);
    }
    records_drop_spares();
    quarantine_forget_debugged();
    holdings.of[STREAM_RECORDS] = stream_count();
    holdings.of[HOST_BYTES] = malloc_held_bytes() - stream_count() * sizeof(XStream);
    if (test_backend() == ON_SIM) {
        holdings.of[DEVICE_BYTES] = sim_used_bytes(test_device()) + sim_used_bytes(peer_device());
        holdings.of[PINNED_BYTES] = sim_pinned_bytes();
        holdings.of[DEVICE_STREAMS] = sim_stream_count() - count_permanent_streams();
        holdings.of[DEVICE_EVENTS] = sim_event_count();
    }
    return holdings;
}

static ptrdiff_t growth(const Holdings *early, const Holdings *late, size_t kind) {
    return (ptrdiff_t)(late->of[kind] - early->of[kind]);
}

void holdings_print(const Holdings *early, const Holdings *late) {
    const char *lead = "    growth since the first quarter:";
    for (size_t kind = 0; kind < HOLDINGS; kind++, lead = ",")
        if (!kinds[kind].simulated || test_backend() == ON_SIM)
            printf("%s %td %s", lead, growth(early, late, kind), kinds[kind].name);
    printf("\n");
}

void holdings_check(const Holdings *early, const Holdings *late) {
    for (size_t kind = 0; kind < HOLDINGS; kind++)
        CHECK_THAT(growth(early, late, kind) <= (ptrdiff_t)kinds[kind].most_growth,
                   "the library holds %td more %s, where %zu are allowed", growth(early, late, kind),
                   kinds[kind].name, kinds[kind].most_growth);
}
