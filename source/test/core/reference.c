#include "test/core/reference.h"

#include "tensor/layout.h"
#include "tensor/scalar.h"

static size_t bytes_of(const XTensor *tensor) {
    return (size_t)xm_element_count(tensor) * xm_dtype_size(xm_dtype(tensor));
}

static void *read_all(const XTensor *tensor) {
    CHECK_MADE(tensor);
    void *bytes = test_buffer(bytes_of(tensor) + 1);
    CHECK_OK(xm_read(tensor, bytes, bytes_of(tensor)));
    return bytes;
}

Array array_zeros(XShape shape) {
    int64_t count = dims_count(shape.rank, shape.dim);
    return (Array){shape, count, test_buffer(((size_t)count + 1) * sizeof(Value))};
}

Array array_random(XDType dtype, XShape shape) {
    Array array = array_zeros(shape);
    for (int64_t i = 0; i < array.count; i++) {
        array.at[i] = 2 * random_unit() - 1;
        if (scalar_is_complex(dtype))
            array.at[i] += (2 * random_unit() - 1) * I;
    }
    return array;
}

static void *encode(XDType dtype, Array array) {
    void *bytes = test_buffer(((size_t)array.count + 1) * xm_dtype_size(dtype));
    int parts = scalar_part_count(dtype);
    for (int64_t i = 0; i < array.count; i++)
        for (int part = 0; part < parts; part++)
            store_f64(scalar_part(dtype), bytes, i * parts + part,
                      part ? cimag(array.at[i]) : creal(array.at[i]));
    return bytes;
}

XTensor *array_to_tensor(XDType dtype, Array array) {
    XTensor *tensor = xm_from_host(test_pool(), dtype, array.shape, encode(dtype, array));
    CHECK_MADE(tensor);
    return tensor;
}

Array array_of(const XTensor *tensor) {
    const void *bytes = read_all(tensor);
    XDType part = scalar_part(xm_dtype(tensor));
    Array array = array_zeros(xm_shape(tensor));
    for (int64_t i = 0; i < array.count; i++) {
        if (scalar_is_complex(xm_dtype(tensor)))
            array.at[i] = load_f64(part, bytes, 2 * i) + load_f64(part, bytes, 2 * i + 1) * I;
        else
            array.at[i] = load_f64(part, bytes, i);
    }
    return array;
}

int64_t broadcast_source(XShape from, XShape to, int64_t index) {
    int64_t source = 0;
    int64_t stride = 1;
    for (int back = 1; back <= from.rank; back++) {
        source += index % to.dim[to.rank - back] % from.dim[from.rank - back] * stride;
        index /= to.dim[to.rank - back];
        stride *= from.dim[from.rank - back];
    }
    return source;
}

XShape random_shape(int rank, int64_t longest) {
    XShape shape = {.rank = rank};
    for (int axis = 0; axis < rank; axis++)
        shape.dim[axis] = random_between(1, longest);
    return shape;
}

XShape random_broadcast_source(XShape shape) {
    XShape source = {.rank = random_below(2) ? shape.rank : (int)random_between(0, shape.rank)};
    for (int back = 1; back <= source.rank; back++)
        source.dim[source.rank - back] = random_below(3) ? shape.dim[shape.rank - back] : 1;
    return source;
}

XTensor *scattered_view(XDType dtype, XShape shape) {
    int place[XM_MAX_RANK] = {0};
    bool shuffles = random_below(2);
    for (int axis = 0; axis < shape.rank; axis++) {
        size_t other = shuffles ? random_below((size_t)axis + 1) : (size_t)axis;
        place[axis] = place[other];
        place[other] = axis;
    }
    XShape whole = {.rank = shape.rank};
    int64_t start[XM_MAX_RANK] = {0};
    int64_t step[XM_MAX_RANK] = {0};
    for (int axis = 0; axis < shape.rank; axis++) {
        start[axis] = random_below(4) == 0;
        step[axis] = random_below(4) == 0 ? 2 : 1;
        whole.dim[place[axis]] = start[axis] + shape.dim[axis] * step[axis];
    }
    XTensor *view = xm_permute(xm_zeros(test_pool(), dtype, whole), shape.rank, place);
    for (int axis = 0; axis < shape.rank; axis++)
        view = xm_slice(view, axis, start[axis], INT64_MAX, step[axis]);
    CHECK_MADE(view);
    return view;
}

XTensor *random_view(XDType dtype, XShape shape) {
    XTensor *view = scattered_view(dtype, shape);
    CHECK_OK(xm_write(view, encode(dtype, array_random(dtype, shape)), bytes_of(view)));
    return view;
}

XTensor *f32_tensor(XShape shape, const float *values) {
    return xm_from_host(test_pool(), XM_F32, shape, values);
}

double epsilon_of(XDType dtype) {
    static const double epsilons[] = {[XM_F8_E4M3] = 0x1p-3, [XM_F8_E5M2] = 0x1p-2, [XM_F16] = 0x1p-10,
                                      [XM_BF16] = 0x1p-7,    [XM_F32] = 0x1p-23,    [XM_F64] = 0x1p-52};
    return epsilons[scalar_part(dtype)];
}

static void check_shape(Site site, const XTensor *tensor, XShape expected) {
    if (!tensor)
        test_fail(site.file, site.line, "%s is NULL", site.text);
    XShape shape = xm_shape(tensor);
    check_text(site, dims_text(shape.rank, shape.dim).text, dims_text(expected.rank, expected.dim).text);
}

void check_close(Site site, const XTensor *tensor, Array expected, double tolerance) {
    check_shape(site, tensor, expected.shape);
    Array actual = array_of(tensor);
    for (int64_t i = 0; i < actual.count; i++) {
        Value got = actual.at[i];
        Value wanted = expected.at[i];
        bool same = got == wanted || (isnan(creal(got)) && isnan(creal(wanted)));
        if (!same && !(isfinite(cabs(wanted)) && cabs(got - wanted) <= tolerance * (1 + cabs(wanted))))
            test_fail(site.file, site.line, "element %lld of %s is %.17g%+gi, not %.17g%+gi", (long long)i,
                      site.text, creal(got), cimag(got), creal(wanted), cimag(wanted));
    }
}

void check_same(Site site, const XTensor *tensor, const XTensor *expected) {
    const void *bytes = read_all(expected);
    check_shape(site, tensor, xm_shape(expected));
    check_holds(site, tensor, bytes, bytes_of(expected));
}
