/* Reading and checking a new pool's options. */
#include "mem/options.h"

#include <string.h>

#include "base/cores.h"
#include "base/isa.h"
#include "base/size.h"
#include "device/disk.h"
#include "mem/kind.h"

static const size_t DEFAULT_STEP = 256;
static const size_t LEAST_STEP = 16;
static const size_t GREATEST_STEP = 2 * MIB;
static const size_t LEAST_PAGE = 2 * MIB;
static const size_t GREATEST_PAGE = 1024 * MIB;

XStatus options_read_struct(const void *given, void *known, size_t known_size, const char *macro) {
    size_t size = *(const size_t *)given;
    if (size < sizeof size || size > 4 * KIB)
        return fail(XM_ERR_ARGUMENT, "a struct_size is %zu: make the struct with %s", size, macro);
    memcpy(known, given, min_size(size, known_size));
    for (size_t i = known_size; i < size; i++)
        if (((const char *)given)[i] != 0)
            return fail(XM_ERR_UNSUPPORTED, "%s sets a field past the %zu bytes that this version knows",
                        macro, known_size);
    return XM_OK;
}

static XStatus read_allocator(const XMemOptions *options, XAllocator *allocator) {
    const XAllocator *given = options->source ? options->source : options->placement;
    if (!given)
        return XM_OK;
    if (options->placement && (options->source || options->debug))
        return fail(XM_ERR_ARGUMENT, "a pool with a placement has no memory of its own, so it takes no %s",
                    options->source ? "source" : "debug option");
    TRY(options_read_struct(given, allocator, sizeof *allocator, "XM_ALLOCATOR"));
    if (!allocator->allocate || !allocator->free)
        return fail(XM_ERR_ARGUMENT, "the allocator lacks its %s function",
                    allocator->free ? "allocate" : "free");
    return XM_OK;
}

static XStatus settle_kind(const Device *device, XMemOptions *options) {
    const MemoryKind *kind = kind_find(options->kind);
    if (!kind)
        return fail(XM_ERR_ARGUMENT, "%d is no kind of memory", (int)options->kind);
    if (kind->needs_gpu && xm_gpu_count() == 0) {
        options->kind = XM_PLAIN;
        return XM_OK;
    }
    return kind->check ? kind->check(device, options) : XM_OK;
}

static XStatus settle_for_disk(XMemOptions *options) {
    const char *unwanted = options->kind != XM_PLAIN ? "kind"
                           : options->spill_to       ? "spill_to"
                           : options->source         ? "source"
                           : options->placement      ? "placement"
                           : options->debug          ? "debug"
                           : options->peer_access    ? "peer_access"
                                                     : NULL;
    if (unwanted)
        return fail(XM_ERR_ARGUMENT, "a pool on disk takes no option %s", unwanted);
    options->step = max_size(options->step, SECTOR);
    if (options->limit > 0 && options->limit < SECTOR)
        return fail(XM_ERR_ARGUMENT, "the limit is %zu bytes, and a pool on disk needs %d or more",
                    options->limit, SECTOR);
    options->limit = round_down(options->limit, SECTOR);
    return XM_OK;
}

static XStatus check_unit(const char *name, size_t bytes, size_t least, size_t greatest) {
    if (bytes != 0 && (!is_power_of_two(bytes) || bytes < least || bytes > greatest))
        return fail(XM_ERR_ARGUMENT, "the %s is %zu, and must be a power of two from %zu to %zu", name, bytes,
                    least, greatest);
    return XM_OK;
}

XStatus options_read(const Device *device, bool on_disk, const XMemOptions *given, XMemOptions *options,
                     XAllocator *allocator) {
    *options = (XMemOptions){0};
    *allocator = (XAllocator){0};
    if (given)
        TRY(options_read_struct(given, options, sizeof *options, "XM_POOL_OPTIONS"));
    TRY(cores_check_environment());
    TRY(isa_check_environment());
    TRY(read_allocator(options, allocator));
    TRY(check_unit("step", options->step, LEAST_STEP, GREATEST_STEP));
    TRY(check_unit("large page", options->large_page, LEAST_PAGE, GREATEST_PAGE));
    options->struct_size = sizeof *options;
    options->step = options->step ? options->step : DEFAULT_STEP;
    options->source = options->source ? allocator : NULL;
    options->placement = options->placement ? allocator : NULL;
    return on_disk ? settle_for_disk(options) : settle_kind(device, options);
}
