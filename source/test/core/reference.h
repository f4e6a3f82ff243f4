/* Tensors as plain arrays of complex doubles, for the loops that the operations are checked against. */
#ifndef XMEM_TEST_CORE_REFERENCE_H
#define XMEM_TEST_CORE_REFERENCE_H

#include <complex.h>
#include <math.h>

#include "test/harness.h"

typedef double complex Value;

/* Row-major, in memory that goes with the test. */
typedef struct {
    XShape shape;
    int64_t count;
    Value *at;
} Array;

Array array_zeros(XShape shape);

/* Each part in [-1, 1); real unless the dtype is complex. */
Array array_random(XDType dtype, XShape shape);

/* To and from a tensor of floats or complex numbers on the device under test. */
XTensor *array_to_tensor(XDType dtype, Array array);
Array array_of(const XTensor *tensor);

/* The element of `from` that broadcasts to the index-th one of the shape `to`. */
int64_t broadcast_source(XShape from, XShape to, int64_t index);

/* Dimensions from 1 to `longest`, and a shape that broadcasts to a given one. */
XShape random_shape(int rank, int64_t longest);
XShape random_broadcast_source(XShape shape);

/* A view of a larger tensor, with its axes in a random order and some of them strided and offset. */
XTensor *scattered_view(XDType dtype, XShape shape);

/* A scattered view with the values of array_random. */
XTensor *random_view(XDType dtype, XShape shape);

XTensor *f32_tensor(XShape shape, const float *values);

/* Vectors of the numbers given. */
#define VECTOR(dtype, Type, ...) \
    xm_from_host(test_pool(), dtype, XM_SHAPE(COUNT_OF(((Type[]){__VA_ARGS__}))), (Type[]){__VA_ARGS__})
#define FLOATS(...) VECTOR(XM_F32, float, __VA_ARGS__)
#define I32(...) VECTOR(XM_I32, int32_t, __VA_ARGS__)

/* The gap between 1 and the next number of a dtype. */
double epsilon_of(XDType dtype);

/* That the tensor has the array's shape, and that each value is within tolerance * (1 + its magnitude). */
#define CHECK_CLOSE(tensor, expected, tolerance) check_close(SITE(#tensor), tensor, expected, tolerance)
void check_close(Site site, const XTensor *tensor, Array expected, double tolerance);

/* That two tensors have one shape and the same bytes. */
#define CHECK_SAME(tensor, expected) check_same(SITE(#tensor), tensor, expected)
void check_same(Site site, const XTensor *tensor, const XTensor *expected);

#endif
