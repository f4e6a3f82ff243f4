/* Saving in NumPy's format. Version 1 has room for the header of any tensor. */
#include <inttypes.h>
#include <string.h>

#include "io/formats.h"
#include "io/stream_out.h"
#include "tensor/element.h"

enum { DICT_POSITION = 10, DATA_ALIGNMENT = 64, HEADER_ROOM = 1024 };

/* Lanes become a last axis. */
static XStatus write_header(Output *output, const XTensor *tensor) {
    char header[HEADER_ROOM] = NPY_MAGIC "\1";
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
    return output_write(output, header, bytes);
}

static XStatus write_npy(Output *output, const void *tensor) {
    TRY(write_header(output, tensor));
    return write_elements(output, tensor);
}

static XStatus save_npy(const char *path, const XTensor *tensor) {
    TRY(check_ending(path, NPY_ENDING));
    if (!npy_type(dtype_scalar(tensor->dtype)))
        return fail(XM_ERR_UNSUPPORTED, "NumPy lacks the dtype %s: convert it, or save it as safetensors",
                    xm_dtype_name(tensor->dtype));
    if (tensor->rank == XM_MAX_RANK && dtype_components(tensor->dtype) > 1)
        return fail(XM_ERR_SHAPE,
                    "its lanes need an axis past the %d axes that can be loaded: save it as safetensors",
                    XM_MAX_RANK);
    if (!tensor_is_sparse(tensor))
        return replace_file(path, write_npy, tensor);
    XTensor *dense = tensor_to_dense(tensor);
    XStatus status = dense ? replace_file(path, write_npy, dense) : noted_cause()->status;
    xm_release(dense);
    return status;
}

XStatus xm_save_npy(const char *path, const XTensor *tensor) {
    return LIVE(tensor) ? REPORT(save_npy(path, tensor)) : MISSING();
}
