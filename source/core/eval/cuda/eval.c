/* A program on a GPU: the arguments of its kernel, and the launch. */
#include "core/cuda/divisor.h"
#include "core/cuda/kernels.h"
#include "core/eval/cuda/cache.h"
#include "core/map/kernel.h"
#include "device/cuda/cuda_driver.h"

/* A launch copies as much of each as the kernel has: see kernel.cuh. */
typedef struct {
    char *data[MAX_OPERANDS];
    int64_t strides[MAX_OPERANDS * XM_MAX_RANK];
    ComplexF64 numbers[MAX_TERMS];
    Division lengths[XM_MAX_RANK];
    Extent extent;
} Arguments;

static void set_operands(Arguments *arguments, const KernelCall *call, const int *axes) {
    int64_t *stride = arguments->strides;
    for (size_t k = 0; k < call->operand_count; k++) {
        const Operand *operand = &call->operand[k];
        arguments->data[k] = operand->data;
        for (int a = 0; a < operand->layout.rank; a++)
            *stride++ = operand->layout.stride[axes[a]] * (int64_t)xm_dtype_size(operand->dtype);
    }
}

static void set_numbers(Arguments *arguments, const Program *program) {
    ComplexF64 *number = arguments->numbers;
    for (const Step *step = program->step; step < program->step + program->count; step++)
        if (step->action == FORMULA_CONSTANT)
            narrow_f64(step->dtype, number++, 0, step->number);
}

/* Along an axis, of what the kernel counts: tiles, or else packs. */
static int unit_length(const Form *form, int axis) {
    if (axis == 0)
        return form->pack * (form->tile_packs ? form->tile_packs : 1);
    return axis == 1 && form->tile_packs ? form->threads / form->tile_packs * form->rows : 1;
}

/* Returns the number of blocks. */
static int64_t set_lengths(Arguments *arguments, const Operand *result, const Form *form, const int *axes) {
    const int64_t *dim = result->layout.dim;
    int64_t units = 1;
    for (int a = 0; a < form->rank; a++) {
        int64_t length = divided_up(dim[axes[a]], unit_length(form, a));
        arguments->lengths[a] = division_by(length);
        units *= length;
    }
    arguments->extent =
        (Extent){(uint32_t)dim[axes[0]],
                 (uint32_t)(form->tile_packs ? dim[axes[1]] : operand_count(result) / dim[axes[0]])};
    return form->tile_packs ? units : divided_up(units, (int64_t)form->threads * form->rows);
}

static XStatus launch(Queue queue, const Kernel *kernel, const KernelCall *call, const Form *form,
                      const int *axes) {
    Arguments arguments;
    set_operands(&arguments, call, axes);
    set_numbers(&arguments, call->program);
    int64_t blocks = set_lengths(&arguments, &call->operand[0], form, axes);
    void *addresses[] = {arguments.data, arguments.strides, arguments.numbers, arguments.lengths,
                         &arguments.extent};
    CUlaunchAttribute early = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                               .value.programmaticStreamSerializationAllowed = 1};
    CUlaunchConfig config = {(unsigned)blocks, 1, 1, form->threads, 1, 1, 0, queue.handle, &early,
                             kernel->can_wait};
    return driver_check(driver.cuLaunchKernelEx(&config, kernel->function, addresses, NULL),
                        "launching a kernel");
}

/* The kernel counts elements in 31 bits. */
static XStatus eval_in_two(Queue queue, const KernelCall *call) {
    const Layout *layout = &call->operand[0].layout;
    int axis = 0;
    while (layout->dim[axis] == 1)
        axis++;
    return launch_in_two(cuda_eval, queue, call, axis,
                         INT64_C(1) << floor_log2((size_t)layout->dim[axis] - 1));
}

XStatus cuda_eval(Queue queue, const KernelCall *call) {
    if (operand_count(&call->operand[0]) > INT32_MAX)
        return eval_in_two(queue, call);
    int axes[XM_MAX_RANK];
    Form form = form_of(call, axes);
    Kernel *kernel = NULL;
    TRY(kernel_take(queue.device, &form, call->program, &kernel));
    XStatus status = launch(queue, kernel, call, &form, axes);
    kernel_give_back(kernel);
    return status;
}
