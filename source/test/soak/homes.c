#include "test/soak/homes.h"

#include "test/support/sample.h"

static Home home_new(const char *name, int dev_id, const XMemOptions *options) {
    size_t limit = options->limit;
    bool spills = options->spill_to != NULL;
    return (Home){.name = name,
                  .pool = extra_pool(dev_id, options),
                  .limit = limit,
                  .step = options->step ? options->step : STEP,
                  .largest = limit == 0 ? 4 * MIB
                             : spills   ? min_size(limit / 16, 64 * KIB)
                                        : limit / 3,
                  .spills = spills,
                  .guarded = options->debug,
                  .may_pin = !spills || limit >= 2 * MIB};
}

/* A GPU's pool has pages from a limit of 2 MiB on, and one segment below that. */
void homes_make(Home *homes, XMem *disk) {
    int device = test_device();
    Home *next = homes;
    *next++ = home_new("pageable", XM_CPU, XM_POOL_OPTIONS(.kind = XM_PLAIN));
    *next++ = home_new("pinned", XM_CPU, XM_POOL_OPTIONS(.kind = XM_PINNED));
    *next++ = home_new("device", device, XM_POOL_OPTIONS(.kind = XM_PLAIN));
    *next++ = home_new("peer", peer_device(), XM_POOL_OPTIONS(.step = 16));
    *next++ = home_new("device in segments", device, XM_POOL_OPTIONS(.peer_access = true));
    *next++ = home_new("guarded device", device, XM_POOL_OPTIONS(.debug = true));

    *next++ = home_new("tight pageable", XM_CPU, XM_POOL_OPTIONS(.limit = 48 * KIB, .step = 64));
    *next++ = home_new("tight pinned", XM_CPU, XM_POOL_OPTIONS(.kind = XM_PINNED, .limit = 48 * KIB));
    *next++ = home_new("tight device", device, XM_POOL_OPTIONS(.limit = 48 * KIB));
    *next++ = home_new("tight device in pages", device, XM_POOL_OPTIONS(.limit = 4 * MIB, .step = 32 * KIB));

    *next++ = home_new("spilling device in pages", device,
                       XM_POOL_OPTIONS(.limit = 2 * MIB, .step = 4 * KIB, .spill_to = homes[PINNED].pool));
    Home *between = next;
    *next++ =
        home_new("spilling pinned", XM_CPU,
                 XM_POOL_OPTIONS(.kind = XM_PINNED, .limit = 64 * KIB, .spill_to = homes[PAGEABLE].pool));
    *next++ = home_new("twice spilling device", device,
                       XM_POOL_OPTIONS(.limit = 32 * KIB, .spill_to = between->pool));
    between = next;
    *next++ = home_new("pinned over a disk", XM_CPU,
                       XM_POOL_OPTIONS(.kind = XM_PINNED, .limit = 64 * KIB, .spill_to = disk));
    *next++ = home_new("device over pinned and a disk", device,
                       XM_POOL_OPTIONS(.limit = 32 * KIB, .spill_to = between->pool));
    CHECK_EQUAL(next - homes, HOMES);
}
