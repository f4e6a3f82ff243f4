/* A contraction under a tape. Each step is an xm_einsum, which brings its own gradient, and each slice is a
 * function of xm_recompute, so that the tape keeps only the slices' inputs. */
#include <stdlib.h>
#include <string.h>

#include "core/network/record.h"
#include "tensor/list.h"
#include "xmem.h"

/* A step has at most 48 labels, since each is on two of its three tensors. An operand alone has fewer. */
static const char LETTERS[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

/* It makes a tensor of two others. Without a right one, it sums an operand's lone labels. */
typedef struct {
    int32_t result, left, right;
    char spec[3 * (XM_MAX_RANK + 2)];
} Line;

/* The steps of a slice, or those that slices share. It is the settings of xm_recompute, which copies it
 * whole. */
typedef struct {
    size_t tensor_count, input_count, line_count;
    Line line[]; /* followed by the inputs' numbers */
} Script;

typedef struct {
    const Tree *tree;
    XTensor *const *operands;
    const SliceRange *range;
    XTensor **tensors; /* by their numbers: the operands in the dtype of the work, and the shared results */
    XTensor **inputs;  /* of a slice */
    Script *script;
    size_t script_bytes;
} Recording;

/* ---- scripts ---- */

/* An operand's labels as a slice has them, without repeats, and its layout. */
static Vertex slice_layout(const Tree *tree, size_t index, const XTensor *operand, int64_t slice,
                           Layout *layout) {
    const int32_t *labels = tree->network->labels + tree->network->starts[index];
    Vertex term = {0};
    *layout = (Layout){.offset = operand->offset};
    for (int axis = 0; axis < operand->rank; axis++) {
        const TreeLabel *label = &tree->label[labels[axis]];
        if (tensor_dims(operand)[axis] == 1)
            continue;
        layout->offset += slice / label->place % label->parts * label->length * tensor_strides(operand)[axis];
        if (label->length == 1)
            continue;
        int own = 0;
        while (own < term.rank && term.label[own] != labels[axis])
            own++;
        term.rank = layout->rank += own == term.rank;
        term.label[own] = labels[axis];
        layout->dim[own] = label->length;
        layout->stride[own] += tensor_strides(operand)[axis];
    }
    return term;
}

static void write_spec(char *spec, const Vertex *const terms[3]) {
    int32_t named[sizeof LETTERS];
    int count = 0;
    for (int i = 0; i < 3; i++) {
        spec = stpcpy(spec, (const char *[]){"", ",", "->"}[i]);
        for (int axis = 0; axis < terms[i]->rank; axis++) {
            int letter = 0;
            named[count] = terms[i]->label[axis];
            while (named[letter] != named[count])
                letter++;
            count += letter == count;
            *spec++ = LETTERS[letter];
        }
    }
    *spec = '\0';
}

static int32_t *inputs_of(const Script *script) {
    return (int32_t *)&script->line[script->tensor_count];
}

static void write_script(const Recording *recording, bool varies) {
    const Tree *tree = recording->tree;
    Script *script = recording->script;
    *script = (Script){tree->count};
    for (int32_t tensor = 0; tensor <= tree_root(tree); tensor++) {
        const Vertex *vertex = &tree->vertex[tensor];
        bool is_own = vertex->varies == varies;
        bool is_leaf = tree_is_leaf(tree, tensor);
        if (is_own ? is_leaf : varies && tree->vertex[vertex->parent].varies)
            inputs_of(script)[script->input_count++] = tensor;
        if (is_own && is_leaf) {
            Layout layout;
            Vertex term = slice_layout(tree, (size_t)tensor, recording->operands[tensor], 0, &layout);
            if (term.rank == vertex->rank && tree->count > 1)
                continue;
            script->line[script->line_count] = (Line){tensor, tensor, NO_TENSOR};
            write_spec(script->line[script->line_count++].spec,
                       (const Vertex *[]){&term, &(Vertex){0}, vertex});
        } else if (is_own) {
            XEinsumStep step = tree_step(tree, tensor);
            script->line[script->line_count] = (Line){tensor, step.left, step.right};
            write_spec(script->line[script->line_count++].spec,
                       (const Vertex *[]){&tree->vertex[step.left], &tree->vertex[step.right], vertex});
        }
    }
}

static XStatus run_lines(const Script *script, XTensor **tensors) {
    for (const Line *line = script->line; line < script->line + script->line_count; line++) {
        XTensor *left = tensors[line->left];
        XTensor *right = line->right == NO_TENSOR ? xm_scalar_like(left, 1) : tensors[line->right];
        if (!(tensors[line->result] = xm_einsum(line->spec, left, right)))
            return noted_cause()->status;
        xm_release(left);
        xm_release(right);
    }
    return XM_OK;
}

static XTensor *run_slice(XTensor *const *inputs, const void *settings) {
    const Script *script = settings;
    XTensor **tensors = list_new(script->tensor_count);
    XStatus status = tensors ? XM_OK : XM_ERR_NO_MEMORY;
    for (size_t i = 0; status == XM_OK && i < script->input_count; i++)
        if (!(tensors[inputs_of(script)[i]] = xm_expand(inputs[i], xm_shape(inputs[i]))))
            status = XM_ERR_NO_MEMORY;
    XTensor *root =
        status == XM_OK && run_lines(script, tensors) == XM_OK ? tensors[script->tensor_count - 1] : NULL;
    free(tensors);
    return REPORT_RESULT(root);
}

/* ---- slices ---- */

static XTensor *slice_of(const Recording *recording, int32_t leaf, int64_t slice) {
    Layout layout;
    slice_layout(recording->tree, (size_t)leaf, recording->tensors[leaf], slice, &layout);
    return DELIVER(tensor_view(recording->tensors[leaf], &layout));
}

static XTensor *record_slice(const Recording *recording, int64_t slice) {
    const Script *script = recording->script;
    for (size_t i = 0; i < script->input_count; i++) {
        int32_t tensor = inputs_of(script)[i];
        recording->inputs[i] = recording->tree->vertex[tensor].varies ? slice_of(recording, tensor, slice)
                                                                      : recording->tensors[tensor];
    }
    return xm_recompute(run_slice, recording->inputs, script->input_count, script, recording->script_bytes);
}

/* The root with an axis for each of the result's. */
static XTensor *in_order_of_result(const Tree *tree, XTensor *root) {
    const Vertex *vertex = &tree->vertex[tree_root(tree)];
    Layout layout = {tree->network->output_rank, root->offset};
    for (int axis = 0; axis < layout.rank; axis++)
        layout.dim[axis] = tree->label[tree->network->output[axis]].length;
    for (int i = 0; i < vertex->rank; i++)
        layout.stride[network_output_axis(tree->network, vertex->label[i])] = tensor_strides(root)[i];
    return DELIVER(tensor_view(root, &layout));
}

static XStatus report(const SliceRange *range, int64_t slice) {
    bool goes_on = !range->progress || range->progress(range->payload, (size_t)(slice + 1 - range->first),
                                                       (size_t)(range->end - range->first));
    return goes_on ? XM_OK : fail_stopped(slice);
}

/* Of the slices from `first` on that add up, as far as the range has them. */
static XTensor *record_total(const Recording *recording, int64_t first) {
    const Tree *tree = recording->tree;
    const SliceRange *range = recording->range;
    XTensor *total = NULL;
    for (int64_t slice = first > range->first ? first : range->first;
         slice < lesser(first + tree->summed_slices, range->end); slice++) {
        XScope scope = xm_scope_begin();
        XTensor *root =
            tree->slices > 1 ? record_slice(recording, slice) : recording->tensors[tree_root(tree)];
        XTensor *addend = root ? in_order_of_result(tree, root) : NULL;
        XTensor *sum = xm_keep(total ? xm_add(total, addend) : addend);
        xm_scope_end(scope);
        xm_release(total);
        if (!(total = sum) || report(range, slice) != XM_OK)
            return NULL;
    }
    if (total)
        return total;
    XShape shape = network_shape(tree->network);
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dim[axis] = tree->label[tree->network->output[axis]].length;
    return xm_zeros(result_pool(recording->operands[0]), network_work_dtype(tree->network), shape);
}

/* The part of the result that begins with slice `first`, and is whole from this axis on. */
static XTensor *record_part(const Recording *recording, int axis, int64_t first) {
    const Network *network = recording->tree->network;
    if (axis == network->output_rank)
        return record_total(recording, first);
    const TreeLabel *label = &recording->tree->label[network->output[axis]];
    if (label->parts == 1)
        return record_part(recording, axis + 1, first);
    size_t count = 0;
    XTensor **parts = list_new((size_t)label->parts);
    while (parts && count < (size_t)label->parts &&
           (parts[count] = record_part(recording, axis + 1, first + (int64_t)count * label->place)))
        count++;
    XTensor *whole = count == (size_t)label->parts ? xm_concatenate(parts, count, axis) : NULL;
    while (count > 0)
        xm_release(parts[--count]);
    free(parts);
    return whole;
}

static XTensor *record(const Recording *recording) {
    const Tree *tree = recording->tree;
    XDType dtype = tree->network->dtype;
    XDType work = network_work_dtype(tree->network);
    for (int32_t leaf = 0; tree_is_leaf(tree, leaf); leaf++) {
        XTensor **tensor = &recording->tensors[leaf];
        *tensor = work == dtype ? recording->operands[leaf] : xm_cast(recording->operands[leaf], work);
        if (!*tensor || (!tree->vertex[leaf].varies && !(*tensor = slice_of(recording, leaf, 0))))
            return NULL;
    }
    write_script(recording, false);
    TRY_OR_NULL(run_lines(recording->script, recording->tensors));
    if (tree->slices > 1)
        write_script(recording, true);
    XTensor *whole = record_part(recording, 0, 0);
    return !whole ? NULL : work == dtype ? xm_contiguous(whole) : xm_cast(whole, dtype);
}

XTensor *plan_record(const Tree *tree, XTensor *const *operands, const SliceRange *range) {
    size_t bytes = sizeof(Script) + tree->count * (sizeof(Line) + sizeof(int32_t));
    Recording recording = {
        tree, operands, range, list_new(tree->count), list_new(tree->count), calloc(1, bytes), bytes};
    XTensor *result = NULL;
    if (recording.tensors && recording.inputs && recording.script)
        result = record(&recording);
    else
        (void)fail_records();
    free(recording.tensors);
    free(recording.inputs);
    free(recording.script);
    return result;
}
