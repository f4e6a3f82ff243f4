/* From a tree to a routine: the operands, the steps that slices share, those of a slice, and the result. */
#include <stdlib.h>

#include "core/blas.h"
#include "core/linalg/kernels.h"
#include "core/network/chain.h"
#include "core/network/extents.h"
#include "core/network/forest.h"
#include "core/network/pair.h"
#include "core/network/tiling.h"

enum { MOST_TINY_ELEMENTS = 1024 };

/* Of a run's memory, at most these shares go to tiny tensors and to a BLAS's workspace. */
enum { TINY_SHARE = 16, WORKSPACE_SHARE = 16 };

/* The block's extents begin at a multiple of this many elements. */
enum { TINY_PADDING = 64 };

/* ---- operands and the result ---- */

/* One slice of a tensor whose axes have these labels. A label that it has twice is one mode. */
static XStatus slice_of(Builder *builder, const Layout *layout, const int32_t *labels, Array *array) {
    Modes whole = {0};
    for (int axis = 0; axis < layout->rank; axis++) {
        const Mode *twin = modes_find(&whole, labels[axis]);
        if (twin)
            whole.at[twin - whole.at].stride += layout->stride[axis];
        else if (layout->dim[axis] > 1)
            modes_add(&whole, (Mode){labels[axis], layout->dim[axis], layout->stride[axis]});
    }
    Vector *digits = &builder->routine->digits;
    array->address.first_digit = (uint32_t)digits->count;
    array->modes.count = 0;
    for (const Mode *mode = whole.at; mode < whole.at + whole.count; mode++) {
        const TreeLabel *label = &builder->tree->label[mode->label];
        if (label->length > 1)
            modes_add(&array->modes, (Mode){mode->label, label->length, mode->stride});
        if (label->parts == 1)
            continue;
        SliceDigit *digit = vector_grow(digits, 1, sizeof *digit);
        if (!digit)
            return XM_ERR_NO_MEMORY;
        *digit = (SliceDigit){label->place, label->parts, label->length * mode->stride};
        array->address.digit_count++;
    }
    modes_sort(&array->modes);
    return XM_OK;
}

/* Has the operand copied into the block, row-major. */
static XStatus bring_in(Builder *builder, size_t index, const XTensor *operand, Address *address) {
    Array source = {{IN_OPERAND, (int32_t)index}};
    for (int axis = operand->rank - 1; axis >= 0; axis--)
        modes_add(&source.modes, (Mode){axis, tensor_dims(operand)[axis], tensor_strides(operand)[axis]});
    Array copy;
    TRY(array_new(builder, source.modes, &copy));
    *address = copy.address;
    if (!tensor_is_row_major(operand) || operand->dtype != builder->routine->dtype[IN_BLOCK])
        return emit_elementwise(builder, DO_COPY, &copy, &source, NULL);
    Resident *resident = vector_grow(&builder->routine->residents, 1, sizeof *resident);
    if (!resident)
        return XM_ERR_NO_MEMORY;
    *resident = (Resident){index, address->offset};
    return XM_OK;
}

static XStatus place_operand(Builder *builder, size_t index, const XTensor *operand) {
    Array *array = &builder->array[index];
    Layout layout;
    tensor_layout(operand, &layout);
    array->address = (Address){IN_OPERAND, (int32_t)index};
    if (tensor_count(operand) <= builder->most_tiny || operand->dtype != builder->routine->dtype[IN_BLOCK]) {
        TRY(bring_in(builder, index, operand, &array->address));
        layout_row_major(&layout, operand->rank, tensor_dims(operand));
    }
    const Network *network = builder->tree->network;
    return slice_of(builder, &layout, network->labels + network->starts[index], array);
}

static XStatus place_result(Builder *builder) {
    const Network *network = builder->tree->network;
    XShape shape = network_shape(network);
    Layout layout;
    layout_row_major(&layout, shape.rank, shape.dim);
    builder->routine->elements[IN_RESULT] = dims_count(shape.rank, shape.dim);
    builder->result.address = (Address){IN_RESULT};
    return slice_of(builder, &layout, network->output, &builder->result);
}

static void end_phase(Builder *builder) {
    builder->routine->phase_end[builder->phase++] = builder->routine->instructions.count;
}

static XStatus emit_ending(Builder *builder) {
    Routine *routine = builder->routine;
    const Array *root = &builder->array[tree_root(builder->tree)];
    if (routine->summed_slices == 1) {
        if (root->address.store != IN_RESULT)
            TRY(emit_elementwise(builder, DO_COPY, &builder->result, root, NULL));
        end_phase(builder);
        return XM_OK;
    }
    Array total = {{IN_TOTAL}, root->modes};
    routine->elements[IN_TOTAL] = modes_pack(&total.modes, 1);
    Array addend = *root;
    if (routine->dtype[IN_TOTAL] != routine->dtype[IN_BLOCK]) {
        addend = (Array){{IN_ADDEND}, total.modes};
        routine->elements[IN_ADDEND] = routine->elements[IN_TOTAL];
        TRY(emit_elementwise(builder, DO_COPY, &addend, root, NULL));
    }
    TRY(emit_elementwise(builder, DO_ADD, &total, &total, &addend));
    end_phase(builder);
    return emit_elementwise(builder, DO_COPY, &builder->result, &total, NULL);
}

/* ---- steps ---- */

/* A chain is emitted in the turn of its last step. Until then, `chain_from` has its first for each of them.
 */
static XStatus emit_step(Builder *builder, int32_t tensor, int32_t *chain_from) {
    const Vertex *vertex = builder->tree->vertex;
    if (!chain_from[tensor]) {
        TRY(emit_forest(builder, tensor, tensor + 1));
        if (builder->made[tensor])
            return XM_OK;
        int32_t last = chain_end(builder, tensor);
        if (last == NO_TENSOR || (last == tensor && pair_is_plain_product(builder, tensor)))
            return emit_pair(builder, tensor);
        for (int32_t link = tensor; link != vertex[last].parent; link = vertex[link].parent)
            chain_from[link] = tensor;
    }
    int32_t parent = vertex[tensor].parent;
    bool goes_on = parent != NO_TENSOR && chain_from[parent] == chain_from[tensor];
    return goes_on ? XM_OK : emit_chain(builder, chain_from[tensor], tensor);
}

static XStatus emit_phase(Builder *builder, int32_t *chain_from) {
    const Tree *tree = builder->tree;
    bool varies = builder->phase == EACH_SLICE;
    int32_t leaves = (int32_t)tree->network->operand_count;
    for (int32_t leaf = 0; leaf < leaves; leaf++) {
        if (tree->vertex[leaf].varies == varies) {
            TRY(emit_sums(builder, &builder->array[leaf], &tree->vertex[leaf]));
            builder->made[leaf] = true;
        }
    }
    TRY(emit_forest(builder, leaves, (int32_t)tree->count));
    for (int32_t tensor = leaves; tensor < (int32_t)tree->count; tensor++)
        if (tree->vertex[tensor].varies == varies && !builder->made[tensor])
            TRY(emit_step(builder, tensor, chain_from));
    return XM_OK;
}

/* ---- memory ---- */

static XStatus lay_out_block(Builder *builder) {
    Routine *routine = builder->routine;
    Extent *extents = builder->extents.at;
    int64_t start = (int64_t)round_up((size_t)builder->tiny_end, TINY_PADDING);
    int64_t size = 0;
    TRY(extents_place(extents, builder->extents.count, &size));
    routine->elements[IN_BLOCK] = size > 0 ? start + size : builder->tiny_end;
    routine->elements[IN_TABLES] = (int64_t)routine->tables.count;
    Argument *arguments = routine->arguments.at;
    for (size_t i = 0; i < routine->arguments.count; i++) {
        Address *address = &arguments[i].address;
        if (address->store == IN_BLOCK && address->index != NO_EXTENT)
            address->offset += start + extents[address->index].offset;
    }
    return XM_OK;
}

/* The host needs it only for matrices whose sides or strides pass 31 bits. */
static size_t workspace_for(const Builder *builder, size_t budget) {
    const Routine *routine = builder->routine;
    const Instruction *instructions = routine->instructions.at;
    const Argument *arguments = routine->arguments.at;
    size_t bytes = 0;
    for (size_t i = 0; i < routine->instructions.count; i++) {
        for (size_t k = 0; instructions[i].opcode == DO_PRODUCT && k < instructions[i].argument_count; k++) {
            const Argument *matrices = &arguments[instructions[i].first_argument + k];
            int64_t span = strides_span(matrices->shape.rank, matrices->shape.dim, matrices->stride);
            if (span > INT32_MAX || !device_is_host(builder->device))
                bytes = max_size(bytes, (size_t)span * builder->element_bytes);
        }
    }
    size_t share = round_down(min_size(bytes, budget / WORKSPACE_SHARE), LEAST_WORKSPACE);
    return bytes > 0 ? clamp_size(share, LEAST_WORKSPACE, MOST_WORKSPACE) + WORKSPACE_ALIGNMENT : 0;
}

/* ---- the whole ---- */

static XStatus build(Builder *builder, XTensor *const *operands, int32_t *chain_from) {
    TRY(place_result(builder));
    for (size_t i = 0; i < builder->tree->network->operand_count; i++)
        TRY(place_operand(builder, i, operands[i]));
    TRY(emit_phase(builder, chain_from));
    end_phase(builder);
    TRY(emit_phase(builder, chain_from));
    TRY(emit_ending(builder));
    end_phase(builder);
    return lay_out_block(builder);
}

XStatus routine_compile(Routine *routine, const Tree *tree, XTensor *const *operands, size_t budget) {
    XDType work = network_work_dtype(tree->network);
    XDType wide = scalar_is_complex(work) ? XM_C128 : XM_F64;
    *routine = (Routine){.dtype = {[IN_BLOCK] = work,
                                   [IN_RESULT] = tree->network->dtype,
                                   [IN_TOTAL] = wide,
                                   [IN_ADDEND] = wide,
                                   [IN_TABLES] = XM_U8,
                                   [IN_WORKSPACE] = XM_U8},
                         .slices = tree->slices,
                         .summed_slices = tree->summed_slices};
    size_t tiny_bytes = min_size(budget / TINY_SHARE, 256 * MIB) / tree->count;
    Builder builder = {.routine = routine,
                       .tree = tree,
                       .device = tensor_device(operands[0]),
                       .element_bytes = xm_dtype_size(work),
                       .most_tiny =
                           (int64_t)clamp_size(tiny_bytes / xm_dtype_size(work), 16, MOST_TINY_ELEMENTS),
                       .array = malloc(tree->count * sizeof(Array)),
                       .made = calloc(tree->count, sizeof(bool))};
    int32_t *chain_from = calloc(tree->count, sizeof *chain_from);
    XStatus status =
        builder.array && builder.made && chain_from ? build(&builder, operands, chain_from) : fail_records();
    if (status == XM_OK)
        routine->elements[IN_WORKSPACE] = (int64_t)workspace_for(&builder, budget);
    free(chain_from);
    free(builder.array);
    free(builder.made);
    free(builder.extents.at);
    return status;
}

void routine_free(Routine *routine) {
    free(routine->instructions.at);
    free(routine->arguments.at);
    free(routine->digits.at);
    free(routine->residents.at);
    free(routine->tables.at);
    *routine = (Routine){0};
}

double routine_peak(const Routine *routine, const XMem *pool) {
    /* A sum has partial results of two stages at a time, and each is rounded up. */
    size_t spare = routine->spare_bytes;
    double peak = spare > 0 ? (double)(pool_round(pool, spare) + 2 * pool_round(pool, 1)) : 0;
    for (int store = 0; store < STORES; store++)
        if (routine->elements[store] > 0)
            peak += (double)pool_round(pool, (size_t)routine->elements[store] *
                                                 xm_dtype_size(routine->dtype[store]));
    return peak;
}
