#include "stored.h"

#include "complain.h"

enum { PART_ELEMENTS = 1 << 21 };

/* A pool for tensors that are only passed over. Above a disk they stay in their file, and take no memory. */
static XMem *begin_passing(Stored stored) {
    XMem *disk = stored.tiers->disk;
    return disk ? host_pool_new(XM_CPU, 0, disk) : xm_pool(XM_CPU);
}

static bool end_passing(Stored stored, XMem *passing) {
    return !stored.tiers->disk || !passing || ok(xm_pool_free(passing));
}

static XTensor *load_vector(Stored stored, const XFileEntry *entry, XMem *passing) {
    XTensor *tensor = NULL;
    xm_file_load_with(stored.file, &entry->name, 1, passing, &tensor,
                      (XLoad){.rereads = stored.tiers->disk != NULL});
    return xm_reshape(tensor, XM_SHAPE(xm_element_count(tensor)));
}

static XTensor *part_of(XTensor *vector, int64_t first) {
    return xm_slice(vector, 0, first, first + PART_ELEMENTS, 1);
}

/* On the host, so that the model's pool never holds a tensor twice. */
static XTensor *read_part(XTensor *vector, int64_t first, XDType dtype) {
    XTensor *part = part_of(vector, first);
    XTensor *copy = part ? xm_empty(xm_pool(XM_CPU), xm_dtype(part), xm_shape(part)) : NULL;
    return xm_copy_many(&copy, &part, 1) == XM_OK ? xm_cast(copy, dtype) : NULL;
}

static XStatus convert(XTensor *tensor, XTensor *vector) {
    XTensor *flat = vector ? xm_reshape(tensor, xm_shape(vector)) : NULL;
    XStatus status = flat ? XM_OK : xm_last_status();
    for (int64_t first = 0; status == XM_OK && first < xm_element_count(flat); first += PART_ELEMENTS) {
        XScope scope = xm_scope_begin();
        XTensor *place = part_of(flat, first);
        XTensor *part = read_part(vector, first, xm_dtype(flat));
        status = xm_copy_many(&place, &part, 1);
        xm_scope_end(scope);
    }
    return status;
}

XTensor *stored_load(Stored stored, const XFileEntry *entry, XDType dtype) {
    XTensor *tensor = NULL;
    if (entry->dtype == dtype || entry->missing) {
        XLoad options = {.rereads = stored.rereads};
        ok(xm_file_load_with(stored.file, &entry->name, 1, stored.tiers->pool, &tensor, options));
        return tensor;
    }
    tensor = xm_empty(stored.tiers->pool, dtype, entry->shape);
    XMem *passing = tensor ? begin_passing(stored) : NULL;
    XScope scope = xm_scope_begin();
    bool converted = ok(convert(tensor, load_vector(stored, entry, passing)));
    xm_scope_end(scope);
    return end_passing(stored, passing) && converted ? tensor : NULL;
}

static XStatus compare(XTensor *a, XTensor *b, bool *differ) {
    XStatus status = a && b ? XM_OK : xm_last_status();
    *differ = false;
    for (int64_t first = 0; status == XM_OK && !*differ && first < xm_element_count(a);
         first += PART_ELEMENTS) {
        XScope scope = xm_scope_begin();
        XTensor *unequal = xm_not_equal(read_part(a, first, xm_dtype(a)), read_part(b, first, xm_dtype(a)));
        status = xm_read(xm_max(unequal, XM_ALL_AXES), differ, sizeof *differ);
        xm_scope_end(scope);
    }
    return status;
}

bool stored_compare(Stored stored, const XFileEntry *first, const XFileEntry *second, bool *differ) {
    XMem *passing = begin_passing(stored);
    XScope scope = xm_scope_begin();
    XTensor *a = load_vector(stored, first, passing);
    bool compared = ok(compare(a, a ? load_vector(stored, second, passing) : NULL, differ));
    xm_scope_end(scope);
    return end_passing(stored, passing) && compared;
}
