#include "core/call.h"

#include "tensor/element.h"

#ifdef XMEM_CUDA
#include "device/cuda/cuda_backend.h"
#endif

/* ---- back ends ---- */

static struct {
    const Backend *backend;
    Launcher *launch;
} launchers[MAX_DEVICES] = {
    {&cpu_backend, cpu_launch},
#ifdef XMEM_CUDA
    {&cuda_backend, cuda_launch},
#endif
};

/* The back end's slot, or else the first free one. Every back end has a device, so there is room for all. */
static size_t launcher_slot(const Backend *backend) {
    size_t slot = 0;
    while (launchers[slot].backend && launchers[slot].backend != backend)
        slot++;
    return slot;
}

void launcher_register(const Backend *backend, Launcher *launcher) {
    size_t slot = launcher_slot(backend);
    launchers[slot].backend = backend;
    launchers[slot].launch = launcher;
}

/* ---- operands ---- */

/* The operands are large, and are left unset until they are added. */
void call_begin(Call *call, KernelId id) {
    KernelCall *kernel = &call->kernel;
    kernel->id = id;
    kernel->formula = 0;
    kernel->seed = 0;
    memset(kernel->parameter, 0, sizeof kernel->parameter);
    kernel->rule = NULL;
    kernel->errors = NULL;
    kernel->table = NULL;
    kernel->program = NULL;
    kernel->operand_count = 0;
}

static Operand *add_operand(Call *call, const XTensor *tensor, XAccess access) {
    size_t index = call->kernel.operand_count++;
    call->use[index].tensor = tensor;
    call->use[index].access = access;
    Operand *operand = &call->kernel.operand[index];
    operand->entries = tensor_is_sparse(tensor) ? tensor->storage->entries : -1;
    operand->dtype = tensor->dtype;
    operand->access = access;
    return operand;
}

Layout *call_operand(Call *call, const XTensor *tensor, XAccess access) {
    Layout *layout = &add_operand(call, tensor, access)->layout;
    tensor_layout(tensor, layout);
    return layout;
}

void call_vector(Call *call, const XTensor *tensor, XAccess access, int64_t count) {
    Operand *operand = add_operand(call, tensor, access);
    operand->dtype = dtype_scalar(tensor->dtype);
    operand->layout.rank = 1;
    operand->layout.dim[0] = count * (int64_t)dtype_components(tensor->dtype);
    operand->layout.stride[0] = 1;
}

void call_follow_first(Call *call) {
    KernelCall *kernel = &call->kernel;
    const Layout *first = &kernel->operand[0].layout;
    for (int sorted = 1; sorted < first->rank; sorted++)
        for (int axis = sorted; axis > 0 && first->stride[axis - 1] < first->stride[axis]; axis--)
            for (size_t k = 0; k < kernel->operand_count; k++)
                layout_swap_axes(&kernel->operand[k].layout, axis - 1, axis);
}

/* Whether, in every operand, a step along `outer` is a whole pass along `inner`. */
static bool axes_continue(const KernelCall *kernel, int outer, int inner) {
    for (size_t i = 0; i < kernel->operand_count; i++) {
        const Layout *layout = &kernel->operand[i].layout;
        if (layout->stride[outer] != layout->stride[inner] * layout->dim[inner])
            return false;
    }
    return true;
}

void call_merge_axes(Call *call, int rank) {
    KernelCall *kernel = &call->kernel;
    const Layout *first = &kernel->operand[0].layout;
    int kept = 0;
    for (int axis = 0; axis < first->rank; axis++) {
        if (axis < rank && first->dim[axis] == 1)
            continue;
        bool joins = axis < rank && kept > 0 && axes_continue(kernel, kept - 1, axis);
        if (!joins)
            kept++;
        for (size_t i = 0; i < kernel->operand_count; i++) {
            Layout *layout = &kernel->operand[i].layout;
            layout->dim[kept - 1] = layout->dim[axis] * (joins ? layout->dim[kept - 1] : 1);
            layout->stride[kept - 1] = layout->stride[axis];
        }
    }
    for (size_t i = 0; i < kernel->operand_count; i++)
        kernel->operand[i].layout.rank = kept;
}

static void append_parts_axis(Layout *layout, int64_t parts) {
    for (int axis = 0; axis < layout->rank; axis++)
        layout->stride[axis] *= parts;
    layout->dim[layout->rank] = parts;
    layout->stride[layout->rank++] = 1;
}

static XStatus flatten(Call *call, bool split_complex) {
    const Operand *first = &call->kernel.operand[0];
    int64_t parts = (int64_t)dtype_components(first->dtype) *
                    (split_complex ? scalar_part_count(dtype_scalar(first->dtype)) : 1);
    call_merge_axes(call, first->layout.rank);
    if (parts == 1 && first->layout.rank > 0)
        return XM_OK;
    if (first->layout.rank == XM_MAX_RANK)
        return fail(XM_ERR_UNSUPPORTED, "%d axes that cannot be merged leave none for the parts of %s",
                    XM_MAX_RANK, dtype_text(first->dtype).text);
    for (size_t i = 0; i < call->kernel.operand_count; i++) {
        Operand *operand = &call->kernel.operand[i];
        append_parts_axis(&operand->layout, parts);
        operand->dtype =
            split_complex ? scalar_part(dtype_scalar(operand->dtype)) : dtype_scalar(operand->dtype);
    }
    if (parts > 1)
        call_merge_axes(call, first->layout.rank);
    return XM_OK;
}

XStatus call_flatten(Call *call) {
    return flatten(call, true);
}

XStatus call_flatten_components(Call *call) {
    return flatten(call, false);
}

/* ---- running ---- */

static void set_address(Operand *operand, char *data) {
    bool has_keys = operand->entries > 0;
    operand->keys = has_keys ? (int64_t *)data : NULL;
    operand->data = has_keys ? data + sparse_values_offset(operand->entries) : data;
}

XStatus kernel_launch(XStream *stream, const KernelCall *kernel) {
    Queue queue = stream_queue(stream);
    Launcher *launch = launchers[launcher_slot(queue.device->backend)].launch;
    if (!launch)
        return fail(XM_ERR_UNSUPPORTED, "%s has no kernels", device_name(queue.device).text);
    return launch(queue, kernel);
}

/* Whether the kernel leaves the bits of elements as they are. */
static bool only_moves(KernelId id) {
    switch (id) {
    case KERNEL_GATHER:
    case KERNEL_TAKE_ALONG:
    case KERNEL_ASSIGN_AT:
    case KERNEL_STORE_ENTRIES:
    case KERNEL_VIEW_KEYS:
    case KERNEL_PICK_ENTRIES:
    case KERNEL_FIND_ENTRY:
    case KERNEL_ROW_STARTS:
    case KERNEL_APPEND_ENTRIES:
    case KERNEL_SAMPLE:
    case KERNEL_COUNT_PAIRS:
    case KERNEL_PICK_ROWS:
        return true;
    default:
        return false;
    }
}

static XStatus check_computable(const Call *call) {
    for (size_t i = 0; i < call->kernel.operand_count; i++) {
        XDType dtype = call->use[i].tensor->dtype;
        if (scalar_is_opaque(dtype_scalar(dtype)) && !only_moves(call->kernel.id))
            return dtype_check_computable(dtype);
    }
    return XM_OK;
}

XStatus call_run(Call *call) {
    TRY(check_computable(call));
    XStream *stream = stream_current(tensor_device(call->use[0].tensor));
    size_t count = call->kernel.operand_count;
    TRY(uses_acquire(call->use, count, stream));
    for (size_t i = 0; i < count; i++)
        set_address(&call->kernel.operand[i], call->use[i].data);
    XStatus status = kernel_launch(stream, &call->kernel);
    uses_release(call->use, count, stream);
    return status;
}
