/* The counters of bytes and transfers each way. */
#include <stdatomic.h>

#include "transfer/routes.h"
#include "xmem/flush.h"

enum { DIRECTIONS = XM_HOST_TO_HOST + 1 };

static _Atomic uint64_t bytes_moved[DIRECTIONS];
static _Atomic uint64_t transfers_made[DIRECTIONS];

static XDirection direction_of(const Transfer *transfer) {
    if (device_is_host(transfer->from.device))
        return device_is_host(transfer->to.device) ? XM_HOST_TO_HOST : XM_HOST_TO_GPU;
    return device_is_host(transfer->to.device) ? XM_GPU_TO_HOST : XM_GPU_TO_GPU;
}

void traffic_add(const Transfer *transfer, size_t transfers) {
    XDirection direction = direction_of(transfer);
    bytes_moved[direction] += transfer->payload;
    transfers_made[direction] += transfers;
}

static XStatus check_direction(XDirection direction) {
    return (unsigned)direction < DIRECTIONS ? XM_OK
                                            : fail(XM_ERR_ARGUMENT, "%d is no direction", (int)direction);
}

uint64_t xm_bytes_moved(XDirection direction) {
    return REPORT(check_direction(direction)) == XM_OK ? bytes_moved[direction] : 0;
}

uint64_t xm_transfer_count(XDirection direction) {
    return REPORT(check_direction(direction)) == XM_OK ? transfers_made[direction] : 0;
}
