#include "core/network/network.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/check.h"
#include "core/einsum/spec.h"
#include "core/linalg/multiply.h"
#include "tensor/element.h"

static XStatus check_factors(XTensor *const *operands, size_t count) {
    if (count == 0 || count > MOST_OPERANDS)
        return fail(XM_ERR_ARGUMENT, "it takes from 1 to %d operands, not %zu", MOST_OPERANDS, count);
    for (size_t i = 0; i < count; i++)
        TRY(check_alike(operands[0], operands[i]));
    if (!can_multiply(operands[0]->dtype))
        return fail(XM_ERR_UNSUPPORTED, "it takes f16, bf16, f32, f64, c64 or c128, not %s",
                    tensor_text(operands[0]).text);
    return XM_OK;
}

static size_t count_axes(XTensor *const *operands, size_t count) {
    size_t axes = 0;
    for (size_t i = 0; i < count; i++)
        axes += (size_t)operands[i]->rank;
    return axes;
}

static int compare_names(const void *a, const void *b) {
    return (*(const int32_t *)a > *(const int32_t *)b) - (*(const int32_t *)a < *(const int32_t *)b);
}

int32_t network_find(const Network *network, int32_t name) {
    const int32_t *found = bsearch(&name, network->names, network->label_count, sizeof name, compare_names);
    return found ? (int32_t)(found - network->names) : -1;
}

int network_output_axis(const Network *network, int32_t label) {
    for (int axis = 0; axis < network->output_rank; axis++)
        if (network->output[axis] == label)
            return axis;
    return -1;
}

static void number_labels(Network *network, const int32_t *names, size_t axes) {
    for (size_t i = 0; i < axes; i++)
        network->names[i] = names[i];
    qsort(network->names, axes, sizeof *names, compare_names);
    for (size_t i = 0; i < axes; i++) {
        if (i == 0 || network->names[i] != network->names[i - 1]) {
            network->lengths[network->label_count] = 1;
            network->names[network->label_count++] = network->names[i];
        }
    }
    for (size_t i = 0; i < axes; i++)
        network->labels[i] = network_find(network, names[i]);
}

static XStatus learn_lengths(Network *network, size_t index, const XTensor *operand) {
    size_t start = network->starts[index];
    const int32_t *labels = network->labels + start;
    const int64_t *dims = tensor_dims(operand);
    for (int axis = 0; axis < operand->rank; axis++) {
        int first = 0;
        while (labels[first] != labels[axis])
            first++;
        int64_t *length = &network->lengths[labels[axis]];
        bool is_diagonal = first < axis;
        int64_t known = is_diagonal ? dims[first] : *length;
        if (dims[axis] != known && (is_diagonal || (dims[axis] != 1 && known != 1)))
            return fail(XM_ERR_SHAPE,
                        "label %" PRId32 " has the lengths %" PRId64 " and, in operand %zu, %" PRId64 ": %s",
                        network->names[labels[axis]], known, index, dims[axis], tensor_text(operand).text);
        if (dims[axis] != 1)
            *length = dims[axis];
        network->dims[start + (size_t)axis] = dims[axis];
    }
    network->starts[index + 1] = start + (size_t)operand->rank;
    return XM_OK;
}

static XStatus read_output(Network *network, const int32_t *output, int rank) {
    if (rank < 0 || rank > XM_MAX_RANK)
        return fail(XM_ERR_SHAPE, "the result would have %d axes, of at most %d", rank, XM_MAX_RANK);
    if (rank > 0 && !output)
        return fail(XM_ERR_ARGUMENT, "the result's labels are NULL");
    for (int axis = 0; axis < rank; axis++) {
        int32_t label = network_find(network, output[axis]);
        if (label < 0)
            return fail(XM_ERR_ARGUMENT, "no operand has the result's label %" PRId32, output[axis]);
        if (network_output_axis(network, label) >= 0)
            return fail(XM_ERR_ARGUMENT, "the result has label %" PRId32 " twice", output[axis]);
        network->output[network->output_rank++] = label;
    }
    XShape shape = network_shape(network);
    return dims_check(shape.rank, shape.dim, xm_dtype_size(network->dtype));
}

XStatus network_from_labels(Network *network, const int32_t *labels, const int32_t *output, int output_rank,
                            XTensor *const *operands, size_t count) {
    TRY(check_factors(operands, count));
    size_t axes = count_axes(operands, count);
    if (axes > 0 && !labels)
        return fail(XM_ERR_ARGUMENT, "the labels are NULL");
    *network = (Network){.dtype = operands[0]->dtype,
                         .operand_count = count,
                         .starts = calloc(count + 1, sizeof(size_t)),
                         .labels = calloc(axes + 1, sizeof(int32_t)),
                         .dims = calloc(axes + 1, sizeof(int64_t)),
                         .names = calloc(axes + 1, sizeof(int32_t)),
                         .lengths = calloc(axes + 1, sizeof(int64_t))};
    if (!network->starts || !network->labels || !network->dims || !network->names || !network->lengths)
        return fail_records();
    number_labels(network, labels, axes);
    for (size_t i = 0; i < count; i++)
        TRY(learn_lengths(network, i, operands[i]));
    return read_output(network, output, output_rank);
}

static int32_t *append_names(int32_t *names, const Labels *labels) {
    for (int i = 0; i < labels->count; i++)
        *names++ = labels->at[i];
    return names;
}

XStatus network_from_spec(Network *network, const char *spec, XTensor *const *operands, size_t count) {
    TRY(check_factors(operands, count));
    Labels output;
    Labels *terms = calloc(count, sizeof *terms);
    int32_t *names = calloc(count_axes(operands, count) + XM_MAX_RANK, sizeof *names);
    XStatus status = terms && names
                         ? spec_label_axes(spec, (const XTensor *const *)operands, count, terms, &output)
                         : fail_records();
    if (status == XM_OK) {
        int32_t *next = names;
        for (size_t i = 0; i < count; i++)
            next = append_names(next, &terms[i]);
        append_names(next, &output);
        status = network_from_labels(network, names, next, output.count, operands, count);
    }
    free(terms);
    free(names);
    return status;
}

void network_free(Network *network) {
    free(network->starts);
    free(network->labels);
    free(network->dims);
    free(network->names);
    free(network->lengths);
}

XStatus network_check_operands(const Network *network, XTensor *const *operands, size_t count) {
    if (count != network->operand_count)
        return fail(XM_ERR_ARGUMENT, "the plan is for %zu operands, not %zu", network->operand_count, count);
    TRY(check_factors(operands, count));
    if (operands[0]->dtype != network->dtype)
        return fail(XM_ERR_ARGUMENT, "the plan is for %s, not %s", dtype_text(network->dtype).text,
                    tensor_text(operands[0]).text);
    for (size_t i = 0; i < count; i++) {
        int rank = (int)(network->starts[i + 1] - network->starts[i]);
        const int64_t *dims = network->dims + network->starts[i];
        if (!has_dims(operands[i], rank, dims))
            return fail(XM_ERR_SHAPE, "the plan's operand %zu has the shape %s, unlike %s", i,
                        dims_text(rank, dims).text, tensor_text(operands[i]).text);
    }
    return XM_OK;
}

XShape network_shape(const Network *network) {
    XShape shape = {network->output_rank};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dim[axis] = network->lengths[network->output[axis]];
    return shape;
}

bool network_is_empty(const Network *network) {
    for (size_t label = 0; label < network->label_count; label++)
        if (network->lengths[label] == 0)
            return true;
    return false;
}
