/* Values that follow from an element's place: fills, dropout and one-hot rows. */
#include "core/cpu/convert.h"
#include "core/cpu/kernels.h"
#include "core/cpu/run.h"
#include "core/cpu/vector.h"
#include "core/index.h"
#include "core/map/cpu/philox.h"
#include "core/map/random.h"
#include "core/wide.h"

/* Each gives the values of up to RUN indices from `first` on. */
typedef void Generator(const KernelCall *call, int64_t first, int64_t count, double *restrict values);

VECTORIZED static void uniform_run(const KernelCall *call, int64_t first, int64_t count,
                                   double *restrict values) {
    RandomRun bits;
    philox_run(call->seed, first, count, &bits);
    for (int64_t i = 0; i < count; i++)
        values[i] = uniform_from(bits.low[i], call->parameter);
}

/* Two short loops let the processor overlap more of their turns than one long one does. */
VECTORIZED static void normal_run(const KernelCall *call, int64_t first, int64_t count,
                                  double *restrict values) {
    RandomRun bits;
    philox_run(call->seed, first, count, &bits);
    for (int64_t i = 0; i < count; i++)
        values[i] = normal_radius(bits.low[i]);
    for (int64_t i = 0; i < count; i++)
        values[i] = normal_from(values[i], bits.high[i], call->parameter);
}

VECTORIZED static void range_run(const KernelCall *call, int64_t first, int64_t count,
                                 double *restrict values) {
    for (int64_t i = 0; i < count; i++)
        values[i] = range_at(call->seed, first + i, call->parameter);
}

static void fill(const KernelCall *call, int64_t begin, int64_t end, Generator *generate) {
    const Operand *target = &call->operand[0];
    double values[RUN];
    for (int64_t index = begin, count = 0; index < end; index += count) {
        count = run_length(target, index, end);
        generate(call, index, count, values);
        char *start = target->data + (size_t)operand_offset(target, index) * xm_dtype_size(target->dtype);
        narrow_array(target->dtype, start, last_stride(target, 1), XM_F64, values, count);
    }
}

#define DEFINE_FILL(name, cost)                                                   \
    static void name##_part(const KernelCall *call, int64_t begin, int64_t end) { \
        fill(call, begin, end, name##_run);                                       \
    }                                                                             \
    XStatus cpu_##name(const KernelCall *call) {                                  \
        cpu_for(call, operand_count(&call->operand[0]), cost, name##_part);       \
        return XM_OK;                                                             \
    }

DEFINE_FILL(uniform, 8)
DEFINE_FILL(normal, 16)
DEFINE_FILL(range, 2)

#define DROP(Wide)                      \
    for (int64_t i = 0; i < count; i++) \
    ((Wide *)to)[i] = draws[i] >= threshold ? ((const Wide *)from)[i] * (Wide)scale : 0

/* The indices count groups. */
VECTORIZED static void dropout_part(const KernelCall *call, int64_t begin, int64_t end) {
    uint32_t threshold = (uint32_t)call->parameter[DROPOUT_THRESHOLD];
    double scale = call->parameter[DROPOUT_SCALE];
    RunBuffer input;
    RunBuffer output;
    RandomRun bits;
    uint32_t draws[RUN] = {0};
    for (int64_t group = begin; group < end; group += RUN / DROPOUT_GROUP) {
        int64_t groups = lesser(end - group, RUN / DROPOUT_GROUP);
        philox_run(call->seed, group, groups, &bits);
        for (int64_t i = 0; i < groups; i++)
            dropout_draws((RandomBits){bits.low[i], bits.high[i]}, &draws[i * DROPOUT_GROUP]);

        int64_t first = group * DROPOUT_GROUP;
        int64_t count = lesser(groups * DROPOUT_GROUP, last_dim(&call->operand[0], 1) - first);
        Run result = {&call->operand[0], first, count};
        void *to = run_room(result, &output);
        const void *from = run_open((Run){&call->operand[1], first, count}, &input);
        if (result.operand->dtype == XM_F64)
            DROP(double);
        else
            DROP(float);
        run_close(result, &output);
    }
}

XStatus cpu_dropout(const KernelCall *call) {
    cpu_for(call, (last_dim(&call->operand[0], 1) - 1) / DROPOUT_GROUP + 1, 32, dropout_part);
    return XM_OK;
}

static void drop_entries_part(const KernelCall *call, int64_t begin, int64_t end) {
    for (int64_t entry = begin; entry < end; entry++)
        drop_entry(call, entry);
}

XStatus cpu_drop_entries(const KernelCall *call) {
    cpu_for(call, call->operand[1].entries, 32, drop_entries_part);
    return XM_OK;
}

XStatus cpu_one_hot(const KernelCall *call) {
    const Operand *result = &call->operand[0];
    const Operand *labels = &call->operand[1];
    int64_t classes = last_dim(result, 1);
    for (int64_t row = 0; row < last_dim(result, 2); row++) {
        uint64_t label = index_at(labels, row);
        if (label >= (uint64_t)classes)
            return cpu_defer_error(call, index_error(call, labels, row, classes));
        narrow_i32(result->dtype, result->data, row * classes + (int64_t)label, 1);
    }
    return XM_OK;
}
