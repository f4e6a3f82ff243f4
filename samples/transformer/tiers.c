/* The options of these pools are all that it takes to run in less memory than the model has. */
#include "tiers.h"

#include <math.h>

#include "complain.h"

static size_t bytes_of(double mebibytes) {
    return (size_t)ceil(mebibytes * (1 << 20));
}

XMem *host_pool_new(int device, size_t limit, XMem *spill_to) {
    XMemKind kind = device == XM_CPU ? XM_PLAIN : XM_PINNED;
    return xm_pool_new(XM_CPU, XM_POOL_OPTIONS(.kind = kind, .limit = limit, .spill_to = spill_to));
}

/* The CPU can do without a tier between it and a disk. A GPU's leaves half of what is free to others. */
static bool add_host(Tiers *tiers, int device) {
    if (tiers->disk && !tiers->host_limit) {
        XDeviceInfo host;
        if (device == XM_CPU)
            return true;
        if (!ok(xm_device_info(XM_CPU, &host)))
            return false;
        tiers->host_limit = host.free_bytes / 2;
    }
    return made(tiers->host = host_pool_new(device, tiers->host_limit, tiers->disk));
}

bool tiers_new(Tiers *tiers, const Options *options) {
    int device = options->cpu || xm_gpu_count() == 0 ? XM_CPU : 0;
    *tiers = (Tiers){.limit = bytes_of(options->limit), .host_limit = bytes_of(options->host_limit)};
    if (options->spill_folder && !made(tiers->disk = xm_pool_on_disk(options->spill_folder, NULL)))
        return false;
    if (tiers->limit && !add_host(tiers, device))
        return false;
    XMem *below = tiers->host ? tiers->host : tiers->disk;
    return made(tiers->pool = xm_pool_new(device, XM_POOL_OPTIONS(.limit = tiers->limit, .spill_to = below)));
}

bool tiers_free(Tiers *tiers) {
    return ok(xm_pool_free(tiers->pool)) && (!tiers->host || ok(xm_pool_free(tiers->host))) &&
           (!tiers->disk || ok(xm_pool_free(tiers->disk)));
}
