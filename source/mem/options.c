/* Reading and checking a new pool's options. */
#include "mem/options.h"

#include <string.h>

#include "base/cores.h"
#include "base/size.h"
#include "device/pinned.h"

static const size_t DEFAULT_STEP = 256;
static const size_t LEAST_STEP = 16;
static const size_t GREATEST_STEP = 2 * MIB;
static const size_t LEAST_PAGE = 2 * MIB;
static const size_t GREATEST_PAGE = 1024 * MIB;

/* Fields that the caller does not know are zero, and those that this library does not know must be. */
static XStatus read_struct(const void *given, void *known, size_t known_size, const char *macro) {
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
    TRY(read_struct(given, allocator, sizeof *allocator, "XM_ALLOCATOR"));
    if (!allocator->allocate || !allocator->free)
        return fail(XM_ERR_ARGUMENT, "the allocator lacks its %s function",
                    allocator->free ? "allocate" : "free");
    return XM_OK;
}

static XStatus check_pinning(void) {
    void *probe = NULL;
    TRY(pinned_allocate(device_host()->page, &probe));
    pinned_release(probe, device_host()->page);
    return XM_OK;
}

static XStatus check_kind(const Device *device, const XMemOptions *options) {
    XMemKind kind = options->kind;
    if (kind != XM_PLAIN && kind != XM_PINNED && kind != XM_MANAGED)
        return fail(XM_ERR_ARGUMENT, "%d is no kind of memory", (int)kind);
    if (kind != XM_PINNED || xm_gpu_count() == 0)
        return XM_OK;
    if (!device_is_host(device))
        return fail(XM_ERR_ARGUMENT, "a pinned pool lies on XM_CPU, not on %s", device_name(device).text);
    return options->source || options->placement ? XM_OK : check_pinning();
}

static XStatus check_unit(const char *name, size_t bytes, size_t least, size_t greatest) {
    if (bytes != 0 && (!is_power_of_two(bytes) || bytes < least || bytes > greatest))
        return fail(XM_ERR_ARGUMENT, "the %s is %zu, and must be a power of two from %zu to %zu", name, bytes,
                    least, greatest);
    return XM_OK;
}

static XStatus check_options(const Device *device, const XMemOptions *options) {
    TRY(check_unit("step", options->step, LEAST_STEP, GREATEST_STEP));
    TRY(check_unit("large page", options->large_page, LEAST_PAGE, GREATEST_PAGE));
    return check_kind(device, options);
}

XStatus options_read(const Device *device, const XMemOptions *given, XMemOptions *options,
                     XAllocator *allocator) {
    *options = (XMemOptions){0};
    *allocator = (XAllocator){0};
    if (given)
        TRY(read_struct(given, options, sizeof *options, "XM_POOL_OPTIONS"));
    TRY(cores_check_environment());
    TRY(read_allocator(options, allocator));
    TRY(check_options(device, options));
    options->struct_size = sizeof *options;
    options->step = options->step ? options->step : DEFAULT_STEP;
    if (options->kind != XM_PLAIN && xm_gpu_count() == 0)
        options->kind = XM_PLAIN;
    return XM_OK;
}
