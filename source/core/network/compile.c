/* From a tree to a routine: the operands, the steps that slices share, those of a slice, and the result. */
#include <stdlib.h>

#include "core/blas.h"
#include "core/linalg/kernels.h"
#include "core/network/chain.h"
#include "core/network/extents.h"
#include "core/network/forest.h"
#include "core/network/pair.h"
#include "core/network/tiling.h"
#include "core/path/arrays.h"

enum { MOST_TINY_ELEMENTS = 1024 };

/* A tiny step that had to wait for a large one looks this far ahead for more. */
enum { LATE_FOREST = 64 };

/* Of a run's memory, at most these shares go to tiny tensors, to a BLAS's workspace and to tables. */
enum { TINY_SHARE = 16, WORKSPACE_SHARE = 16, TABLE_SHARE = 4 };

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
        array->address.offset += label->offset * mode->stride;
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

static XStatus find_operand(Builder *builder, size_t index, const XTensor *operand) {
    builder->operands[index] = (Address){IN_OPERAND, (int32_t)index};
    bool stays =
        tensor_count(operand) > builder->most_tiny && operand->dtype == builder->routine->dtype[IN_BLOCK];
    return stays ? XM_OK : bring_in(builder, index, operand, &builder->operands[index]);
}

static XStatus make_leaf(Builder *builder, int32_t leaf, const XTensor *operand) {
    const Network *network = builder->tree->network;
    Array *array = &builder->array[leaf];
    array->address = builder->operands[leaf];
    Layout layout;
    if (array->address.store == IN_OPERAND)
        tensor_layout(operand, &layout);
    else
        layout_row_major(&layout, operand->rank, tensor_dims(operand));
    builder->made[leaf] = true;
    TRY(slice_of(builder, &layout, network->labels + network->starts[leaf], array));
    return emit_sums(builder, array, &builder->tree->vertex[leaf]);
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
    Routine *routine = builder->routine;
    routine->phase_end[phase_number(builder->phase, builder->variant)] = routine->instructions.count;
    builder->phase = builder->phase == EACH_SLICE ? EACH_TOTAL : EACH_SLICE;
}

/* An operand alone is copied first, since it must not be written. */
static XStatus emit_alignment(Builder *builder, Array *root) {
    if (builder->tree->count == 1) {
        Array operand = *root;
        TRY(array_new(builder, operand.modes, root));
        TRY(emit_elementwise(builder, DO_COPY, root, &operand, NULL));
    }
    TRY(emit_rescaling(builder, root));
    size_t slot = (size_t)builder->routine->elements[IN_EXPONENTS] - 1;
    TRY(emit(builder, (Instruction){DO_ALIGN, .pieces = slot}));
    return emit_flat(builder, root->address, modes_elements(&root->modes));
}

/* The total lies as the root does, unless variants must agree on it. */
static XStatus emit_ending(Builder *builder) {
    Routine *routine = builder->routine;
    Array *root = &builder->array[tree_root(builder->tree)];
    if (builder->rescales)
        TRY(emit_alignment(builder, root));
    if (routine->summed_slices == 1) {
        if (root->address.store != IN_RESULT)
            TRY(emit_elementwise(builder, DO_COPY, &builder->result, root, NULL));
        end_phase(builder);
        return XM_OK;
    }
    Array total = {{IN_TOTAL}, routine->uneven_count > 0 ? builder->result.modes : root->modes};
    int64_t elements = modes_pack(&total.modes, 1);
    if (builder->variant == 0)
        routine->elements[IN_TOTAL] = elements;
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

/* A chain is emitted in the turn of its last step. A forest rescales its own results. */
static XStatus emit_step(Builder *builder, int32_t tensor) {
    const Vertex *vertex = builder->tree->vertex;
    int32_t *chain_from = builder->chain_from;
    if (!chain_from[tensor]) {
        TRY(emit_forest(builder, tensor,
                        (int32_t)lesser(tensor + LATE_FOREST, (int64_t)builder->tree->count)));
        if (builder->made[tensor])
            return XM_OK;
        bool has_room = builder->routine->tables.count <= builder->most_table_bytes;
        int32_t last = has_room ? chain_end(builder, tensor) : NO_TENSOR;
        if (last == NO_TENSOR || (last == tensor && pair_is_plain_product(builder, tensor))) {
            TRY(emit_pair(builder, tensor));
            return emit_rescaling(builder, &builder->array[tensor]);
        }
        for (int32_t link = tensor; link != vertex[last].parent; link = vertex[link].parent)
            chain_from[link] = tensor;
    }
    int32_t parent = vertex[tensor].parent;
    if (parent != NO_TENSOR && chain_from[parent] == chain_from[tensor])
        return XM_OK;
    TRY(emit_chain(builder, chain_from[tensor], tensor));
    return emit_rescaling(builder, &builder->array[tensor]);
}

static XStatus emit_phase(Builder *builder, XTensor *const *operands) {
    const Tree *tree = builder->tree;
    bool varies = builder->phase == EACH_SLICE;
    int32_t leaves = (int32_t)tree->network->operand_count;
    for (int32_t tensor = 0; tensor < (int32_t)tree->count; tensor++) {
        if (tree->vertex[tensor].varies != varies)
            continue;
        builder->made[tensor] = false;
        builder->chain_from[tensor] = 0;
        if (tensor < leaves)
            TRY(make_leaf(builder, tensor, operands[tensor]));
    }
    TRY(emit_forest(builder, leaves, (int32_t)tree->count));
    for (int32_t tensor = leaves; tensor < (int32_t)tree->count; tensor++)
        if (tree->vertex[tensor].varies == varies && !builder->made[tensor])
            TRY(emit_step(builder, tensor));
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
    for (size_t i = 0; extents && i < routine->arguments.count; i++) {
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

static XStatus emit_shared(Builder *builder, XTensor *const *operands) {
    for (size_t i = 0; i < builder->tree->network->operand_count; i++)
        TRY(find_operand(builder, i, operands[i]));
    TRY(emit_phase(builder, operands));
    end_phase(builder);
    builder->routine->multiply_adds = builder->tree->shared_multiply_adds;
    return XM_OK;
}

static XStatus emit_variant(Builder *builder, XTensor *const *operands) {
    const Tree *tree = builder->tree;
    TRY(place_result(builder));
    if (builder->variant == 0)
        TRY(emit_shared(builder, operands));
    TRY(emit_phase(builder, operands));
    TRY(emit_ending(builder));
    end_phase(builder);
    builder->routine->multiply_adds += tree->multiply_adds_in_a_slice * (double)tree->slices_of_variant;
    return XM_OK;
}

/* With the first variant's tree. */
static void note_slices(Builder *builder, size_t budget) {
    const Tree *tree = builder->tree;
    Routine *routine = builder->routine;
    routine->slices = tree->slices;
    routine->summed_slices = tree->summed_slices;
    for (const TreeLabel *label = tree->label; label < tree->label + tree->network->label_count; label++)
        if (label->longer > 0)
            routine->uneven[routine->uneven_count++] = *label;
    size_t tiny_bytes = min_size(budget / TINY_SHARE, 256 * MIB) / tree->count >> routine->uneven_count;
    builder->most_tiny = (int64_t)clamp_size(tiny_bytes / builder->element_bytes, 16, MOST_TINY_ELEMENTS);
}

static XStatus build(Builder *builder, Tree *tree, const Scheme *scheme, XTensor *const *operands) {
    Routine *routine = builder->routine;
    for (; builder->variant < 1U << routine->uneven_count; builder->variant++) {
        tree_free(tree);
        TRY(tree_build(tree, scheme->network, scheme->steps, scheme->parts, builder->variant));
        if (builder->variant == 0)
            note_slices(builder, scheme->budget);
        TRY(emit_variant(builder, operands));
    }
    routine->elements[IN_WORKSPACE] = (int64_t)workspace_for(builder, scheme->budget);
    return lay_out_block(builder);
}

XStatus routine_compile(Routine *routine, const Scheme *scheme, XTensor *const *operands) {
    XDType work = network_work_dtype(scheme->network);
    XDType wide = scalar_is_complex(work) ? XM_C128 : XM_F64;
    *routine = (Routine){.dtype = {[IN_BLOCK] = work,
                                   [IN_RESULT] = scheme->network->dtype,
                                   [IN_TOTAL] = wide,
                                   [IN_ADDEND] = wide,
                                   [IN_TABLES] = XM_U8,
                                   [IN_WORKSPACE] = XM_U8,
                                   [IN_EXPONENTS] = XM_I32},
                         .elements = {[IN_EXPONENTS] = scheme->rescales}};
    Tree tree = {0};
    Builder builder = {routine,
                       &tree,
                       tensor_device(operands[0]),
                       xm_dtype_size(work),
                       .most_table_bytes = scheme->budget / TABLE_SHARE,
                       .rescales = scheme->rescales};
    size_t leaves = scheme->network->operand_count;
    Arrays arrays = {0};
    ADD_ARRAY(&arrays, builder.operands, leaves);
    ADD_ARRAY(&arrays, builder.array, 2 * leaves);
    ADD_ARRAY(&arrays, builder.made, 2 * leaves);
    ADD_ARRAY(&arrays, builder.chain_from, 2 * leaves);
    XStatus status = arrays.has_failed ? fail_records() : build(&builder, &tree, scheme, operands);
    arrays_free(&arrays);
    free(builder.extents.at);
    tree_free(&tree);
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
