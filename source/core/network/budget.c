#include "core/network/budget.h"

#include "tensor/acquire.h"

/* These shares are left alone: of a limit, for the gaps between blocks that cannot move, and of a device's
 * free memory, for others who use it. */
enum { SHARE_FOR_GAPS = 64, SHARE_FOR_OTHERS = 8 };

/* Asking a device what it has free takes longer than contracting a network with no more elements than this.
 */
static const double FEW_ELEMENTS = 1 << 22;

static size_t less(size_t bytes, size_t taken) {
    return bytes - min_size(bytes, taken);
}

/* What cannot be sent away. An instruction needs two large operands at most, and any others come and go. */
static size_t held_in_spilling_pool(const XMem *pool, XTensor *const *operands, size_t count) {
    size_t all = 0;
    size_t largest[2] = {0, 0};
    for (size_t i = 0; i < count; i++) {
        size_t bytes = uses_demand(pool, &(Use){operands[i], XM_READ}, 1).bytes;
        all += bytes;
        largest[1] = max_size(largest[1], min_size(largest[0], bytes));
        largest[0] = max_size(largest[0], bytes);
    }
    return pool_fixed_bytes(pool) + min_size(all, largest[0] + largest[1] + pool->traits.limit / 4);
}

static bool is_small(const Network *network) {
    double elements = 1;
    for (size_t label = 0; label < network->label_count && elements <= FEW_ELEMENTS; label++)
        elements *= (double)network->lengths[label];
    return elements <= FEW_ELEMENTS;
}

size_t budget_for(const Network *network, XTensor *const *operands) {
    const XMem *pool = result_pool(operands[0]);
    Counters counters = arena_counters(pool->arena);
    size_t held =
        pool->spill ? held_in_spilling_pool(pool, operands, network->operand_count) : counters.live_bytes;
    size_t limit = pool->traits.limit - pool->traits.limit / SHARE_FOR_GAPS;
    XDeviceInfo info;
    if (!is_small(network) && device_describe(pool_device(pool), &info) == XM_OK)
        limit =
            min_size(limit, counters.reserved_bytes + info.free_bytes - info.free_bytes / SHARE_FOR_OTHERS);
    return less(limit, held);
}
