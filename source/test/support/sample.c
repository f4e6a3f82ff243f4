#include "test/support/sample.h"

#include <string.h>

#include "device/device.h"
#include "tensor/layout.h"

const XDType sample_dtypes[SAMPLE_DTYPES] = {
    XM_BOOL,
    XM_I8,
    XM_U8,
    XM_I16,
    XM_U16,
    XM_I32,
    XM_U32,
    XM_I64,
    XM_U64,
    XM_F8_E4M3,
    XM_F8_E5M2,
    XM_F16,
    XM_BF16,
    XM_F32,
    XM_F64,
    XM_C64,
    XM_C128,
    XM_VEC(XM_U8, 3),
    XM_VEC(XM_U8, 4),
    XM_VEC(XM_F16, 5),
    XM_VEC(XM_F32, 3),
    XM_VEC(XM_C128, 17),
};

size_t shape_count(XShape shape) {
    return (size_t)dims_count(shape.rank, shape.dim);
}

void check_shape(Site site, const XTensor *tensor, XShape expected) {
    XShape shape = xm_shape(tensor);
    if (shape.rank != expected.rank ||
        memcmp(shape.dim, expected.dim, (size_t)shape.rank * sizeof(int64_t)) != 0)
        test_fail(site.file, site.line, "%s has the shape %s, not %s", site.text,
                  tensor ? dims_text(shape.rank, shape.dim).text : "of NULL",
                  dims_text(expected.rank, expected.dim).text);
    test_count_check();
}

XTensor *counting_tensor(XMem *pool, XShape shape) {
    int32_t *values = test_buffer(shape_count(shape) * sizeof *values);
    for (size_t i = 0; i < shape_count(shape); i++)
        values[i] = (int32_t)i;
    XTensor *tensor = xm_from_host(pool, XM_I32, shape, values);
    CHECK_MADE(tensor);
    return tensor;
}

uintptr_t address_of(XTensor *tensor) {
    void *address = xm_lock(tensor, XM_READ);
    CHECK_MADE(address);
    CHECK_OK(xm_unlock(tensor));
    return (uintptr_t)address;
}

XStatus flush_one(XTensor *tensor, XMem *to) {
    return xm_flush(&tensor, 1, to);
}

XStatus copy_one(XTensor *dst, XTensor *src) {
    return xm_copy_many(&dst, &src, 1);
}

/* ---- samples ---- */

Sample sample_of(XMem *pool, XDType dtype, XShape shape) {
    Sample sample = {.bytes = shape_count(shape) * xm_dtype_size(dtype)};
    sample.values = test_buffer(sample.bytes);
    random_fill(sample.values, sample.bytes);
    sample.tensor = xm_from_host(pool, dtype, shape, sample.values);
    CHECK_MADE(sample.tensor);
    return sample;
}

Sample sample_new(XMem *pool, size_t bytes) {
    return sample_of(pool, XM_U8, XM_SHAPE((int64_t)bytes));
}

Sample sample_clone(const Sample *sample) {
    Sample clone = {xm_clone(sample->tensor), test_buffer(sample->bytes), sample->bytes};
    CHECK_MADE(clone.tensor);
    memcpy(clone.values, sample->values, sample->bytes);
    return clone;
}

void sample_rewrite(const Sample *sample) {
    random_fill(sample->values, sample->bytes);
    CHECK_OK(xm_write(sample->tensor, sample->values, sample->bytes));
}

/* The source is in a pool of its own, so that the counters of the sample's pool do not change. */
void sample_rewrite_slowly(const Sample *sample) {
    random_fill(sample->values, sample->bytes);
    XTensor *source = xm_from_host(xm_pool(test_device()), xm_dtype(sample->tensor), xm_shape(sample->tensor),
                                   sample->values);
    queue_slow_work();
    CHECK_OK(copy_one(sample->tensor, source));
    xm_release(source);
}

/* ---- lists ---- */

List samples_with_room(size_t count) {
    return (List){.samples = test_buffer(count * sizeof(Sample)),
                  .tensors = test_buffer(count * sizeof(XTensor *))};
}

void samples_add(List *list, Sample sample) {
    list->samples[list->count] = sample;
    list->tensors[list->count++] = sample.tensor;
    list->bytes += sample.bytes;
    list->whole_steps += round_up(sample.bytes, STEP);
}

List samples_new(XMem *pool, size_t count, size_t least, size_t most) {
    List list = samples_with_room(count);
    while (list.count < count)
        samples_add(&list, sample_new(pool, least + random_below(most - least + 1)));
    return list;
}

List samples_scattered(XMem *pool, size_t count, size_t least, size_t most) {
    List list = samples_with_room(count);
    XTensor **spacers = test_buffer(count * sizeof(XTensor *));
    for (size_t i = 0; i < count; i++) {
        Sample sample = sample_new(pool, least + random_below(most - least + 1));
        spacers[i] = xm_empty(pool, XM_U8, XM_SHAPE(1));
        samples_add(&list, sample);

        size_t place = random_below(i + 1);
        list.samples[i] = list.samples[place];
        list.tensors[i] = list.tensors[place];
        list.samples[place] = sample;
        list.tensors[place] = sample.tensor;
    }
    for (size_t i = 0; i < count; i++)
        xm_release(spacers[i]);
    return list;
}

void samples_rewrite(const List *list) {
    for (size_t i = 0; i < list->count; i++)
        sample_rewrite(&list->samples[i]);
}

void samples_release(const List *list) {
    for (size_t i = 0; i < list->count; i++)
        xm_release(list->tensors[i]);
}

void check_list(Site site, const List *list, const XMem *pool) {
    for (size_t i = 0; i < list->count; i++) {
        char name[128];
        snprintf(name, sizeof name, "member %zu of %zu of %s", i, list->count, site.text);
        if (xm_pool_of(list->tensors[i]) != pool || xm_dev_id(list->tensors[i]) != xm_pool_dev_id(pool))
            test_fail(site.file, site.line, "%s lies in another pool", name);
        check_holds((Site){site.file, site.line, name}, list->tensors[i], list->samples[i].values,
                    list->samples[i].bytes);
    }
}

void check_packed(Site site, const List *list, size_t step) {
    uintptr_t expected = round_up(address_of(list->tensors[0]), step);
    for (size_t i = 0; i < list->count; i++) {
        uintptr_t address = address_of(list->tensors[i]);
        if (address != expected)
            test_fail(site.file, site.line, "member %zu of %s lies at %#zx, not %#zx", i, site.text, address,
                      expected);
        expected += round_up(list->samples[i].bytes, step);
    }
}

/* ---- pools and traffic ---- */

void skip_without_ranges(void) {
    const Device *device = device_find(test_device());
    void *range = device->backend->reserve(device, 2 * MIB);
    if (!range)
        test_skip("the device gives no ranges of addresses");
    device->backend->unreserve(device, range, 2 * MIB);
}

XMem *pool_at(size_t place) {
    static XMem *(*const pools[PLACES])(void) = {host_pool, pinned_pool, test_pool, peer_pool};
    return pools[place]();
}

const char *place_name(size_t place) {
    static const char *const names[PLACES] = {"pageable memory", "pinned memory", "the device", "its peer"};
    return names[place];
}

void for_each_direction(void (*body)(XMem *from, XMem *to)) {
    /* On the host, the device and its peer are just more pageable memory. */
    size_t places = test_backend() == ON_CPU ? DEVICE : PLACES;
    for (size_t from = 0; from < places; from++) {
        for (size_t to = 0; to < places; to++) {
            if (from == to)
                continue;
            test_context("from %s to %s", place_name(from), place_name(to));
            XScope scope = xm_scope_begin();
            body(pool_at(from), pool_at(to));
            xm_scope_end(scope);
        }
    }
}

Traffic traffic_since(Traffic before) {
    Traffic traffic = {0};
    for (XDirection direction = 0; direction <= XM_HOST_TO_HOST; direction++) {
        traffic.bytes[direction] = xm_bytes_moved(direction) - before.bytes[direction];
        traffic.transfers[direction] = xm_transfer_count(direction) - before.transfers[direction];
        traffic.all_bytes += traffic.bytes[direction];
    }
    return traffic;
}

Traffic traffic_now(void) {
    return traffic_since((Traffic){0});
}

XDirection direction_between(const XMem *from, const XMem *to) {
    if (xm_pool_dev_id(from) == XM_CPU)
        return xm_pool_dev_id(to) == XM_CPU ? XM_HOST_TO_HOST : XM_HOST_TO_GPU;
    return xm_pool_dev_id(to) == XM_CPU ? XM_GPU_TO_HOST : XM_GPU_TO_GPU;
}
