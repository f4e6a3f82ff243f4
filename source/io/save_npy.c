/* Saving in NumPy's format. Version 1 has room for the header of any tensor. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "flush/flush.h"
#include "io/formats.h"
#include "io/save_draft.h"
#include "tensor/element.h"
#include "tensor/peek.h"

enum { DICT_POSITION = 10, DATA_ALIGNMENT = 64, HEADER_ROOM = 1024 };

/* Lanes become a last axis. */
static size_t print_header(char *header, const XTensor *tensor) {
    memcpy(header, NPY_MAGIC "\1", sizeof NPY_MAGIC + 1);
    XDType scalar = dtype_scalar(tensor->dtype);
    char *end = header + DICT_POSITION;
    end += sprintf(end, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                   xm_dtype_size(scalar) > 1 ? '<' : '|', npy_type(scalar));
    int rank = tensor->rank + (scalar != tensor->dtype);
    for (int axis = 0; axis < rank; axis++)
        end += sprintf(end, "%s%" PRId64, axis > 0 ? ", " : "",
                       axis < tensor->rank ? tensor_dims(tensor)[axis]
                                           : (int64_t)dtype_components(tensor->dtype));
    end += sprintf(end, "%s), }", rank == 1 ? "," : "");
    size_t bytes = round_up((size_t)(end - header) + 1, DATA_ALIGNMENT);
    memset(end, ' ', (size_t)(header + bytes - end));
    header[bytes - 1] = '\n';
    uint16_t length = (uint16_t)(bytes - DICT_POSITION);
    memcpy(header + DICT_POSITION - sizeof length, &length, sizeof length);
    return bytes;
}

static XStatus draft_dense(Draft *draft, const XTensor *tensor) {
    TRY(draft_reserve(draft, 1, 1));
    if (!(draft->header = malloc(HEADER_ROOM)))
        return fail_records();
    draft->header_bytes = print_header(draft->header, tensor);
    draft->bytes = draft->header_bytes + tensor_bytes(tensor);
    return draft_add(draft, tensor, (Section){.count = (size_t)tensor_count(tensor)});
}

/* On the host, so that it takes no memory of a GPU, and what is spilled stays so. */
static XTensor *dense_form(const XTensor *sparse) {
    if (device_is_host(tensor_device(sparse)) && !tensor_may_be_away(sparse))
        return tensor_to_dense(sparse);
    XMem *host = pool_default(device_host());
    XTensor *twin = host ? tensor_twin(sparse, true) : NULL;
    XTensor *dense =
        twin && flush_tensors(&twin, 1, host, ON_CURRENT_STREAM) == XM_OK ? tensor_to_dense(twin) : NULL;
    xm_release(twin);
    return dense;
}

XStatus draft_npy(Draft *draft, const XTensor *tensor) {
    if (!npy_type(dtype_scalar(tensor->dtype)))
        return fail(XM_ERR_UNSUPPORTED, "NumPy lacks the dtype %s: convert it, or save it as safetensors",
                    xm_dtype_name(tensor->dtype));
    if (tensor->rank == XM_MAX_RANK && dtype_components(tensor->dtype) > 1)
        return fail(XM_ERR_SHAPE,
                    "its lanes need an axis past the %d axes that can be loaded: save it as safetensors",
                    XM_MAX_RANK);
    if (!tensor_is_sparse(tensor))
        return draft_dense(draft, tensor);
    XTensor *dense = dense_form(tensor);
    XStatus status = dense ? draft_dense(draft, dense) : noted_cause()->status;
    xm_release(dense);
    return status;
}
