#include "xmem/dlpack.h"

#include "base/records.h"
#include "device/stream_note.h"
#include "flush/flush.h"
#include "io/dlpack_layout.h"
#include "io/packing.h"
#include "tensor/lock.h"
#include "tensor/wrap.h"

static const uint8_t codes[] = {
    [XM_BOOL] = DL_BOOL,
    [XM_I8] = DL_INT,
    [XM_U8] = DL_UINT,
    [XM_I16] = DL_INT,
    [XM_U16] = DL_UINT,
    [XM_I32] = DL_INT,
    [XM_U32] = DL_UINT,
    [XM_I64] = DL_INT,
    [XM_U64] = DL_UINT,
    [XM_F8_E4M3] = DL_FLOAT8_E4M3FN,
    [XM_F8_E5M2] = DL_FLOAT8_E5M2,
    [XM_F16] = DL_FLOAT,
    [XM_BF16] = DL_BFLOAT,
    [XM_F32] = DL_FLOAT,
    [XM_F64] = DL_FLOAT,
    [XM_C64] = DL_COMPLEX,
    [XM_C128] = DL_COMPLEX,
    [XM_F8_E8M0] = DL_FLOAT8_E8M0FNU,
    [XM_F8_E4M3FNUZ] = DL_FLOAT8_E4M3FNUZ,
    [XM_F8_E5M2FNUZ] = DL_FLOAT8_E5M2FNUZ,
    [XM_F4_E2M1X2] = DL_FLOAT4_E2M1FN,
    [XM_F4_E2M1] = DL_FLOAT4_E2M1FN,
    [XM_F6_E2M3] = DL_FLOAT6_E2M3FN,
    [XM_F6_E3M2] = DL_FLOAT6_E3M2FN,
};

static bool is_padded(XDType dtype) {
    return packed_bits(dtype) > 0;
}

/* To DLPack, a pair of f4 is two lanes. */
static DLDataType type_of_scalar(XDType scalar) {
    if (scalar == XM_F4_E2M1X2)
        return (DLDataType){codes[scalar], 4, 2};
    return (DLDataType){codes[scalar],
                        (uint8_t)(is_padded(scalar) ? packed_bits(scalar) : 8 * xm_dtype_size(scalar)), 1};
}

static size_t count_lanes(XDType dtype) {
    return dtype_components(dtype) * type_of_scalar(dtype_scalar(dtype)).lanes;
}

DLDataType dlpack_type(XDType dtype) {
    DLDataType scalar = type_of_scalar(dtype_scalar(dtype));
    return (DLDataType){scalar.code, scalar.bits, (uint16_t)count_lanes(dtype)};
}

/* ---- taking a tensor ---- */

static XStatus find_dtype(DLDataType type, bool padded, XDType *dtype) {
    for (XDType scalar = XM_BOOL; scalar < COUNT_OF(codes) && type.lanes > 0; scalar++) {
        DLDataType own = type_of_scalar(scalar);
        if (own.code == type.code && own.bits == type.bits && type.lanes % own.lanes == 0 &&
            (type.bits >= 8 || is_padded(scalar) == padded)) {
            *dtype = XM_VEC(scalar, type.lanes / own.lanes);
            return XM_OK;
        }
    }
    return fail(XM_ERR_UNSUPPORTED, "there is no dtype for DLPack's type code %u with %u bits and %u lanes",
                type.code, type.bits, type.lanes);
}

static const Device *find_device(DLDevice device) {
    if (device.type == DL_CPU || device.type == DL_CUDA_HOST)
        return device_host();
    if ((device.type == DL_CUDA || device.type == DL_CUDA_MANAGED) && device.id >= 0)
        return device_find(device.id);
    note_cause(XM_ERR_UNSUPPORTED, "device %d of DLPack's type %d is neither the host nor a CUDA GPU",
               device.id, device.type);
    return NULL;
}

/* Kernels need their elements aligned, and a flush does not. */
static XTensor *take_copy(const Device *device, XDType dtype, const Layout *layout, char *data, Loan loan) {
    XTensor *tensor = tensor_borrow(device, dtype, layout, data, (Loan){0});
    if (tensor)
        tensor = tensor_if_ok(tensor, flush_tensors(&tensor, 1, tensor_pool(tensor), ON_CURRENT_STREAM));
    if (tensor)
        loan.deleter(loan.payload);
    return tensor;
}

static XTensor *take(const DLTensor *foreign, bool padded, Loan loan) {
    const Device *device = find_device(foreign->device);
    XDType dtype = 0;
    if (!device || find_dtype(foreign->dtype, padded, &dtype) != XM_OK)
        return NULL;
    if (foreign->ndim > 0 && !foreign->shape) {
        note_cause(XM_ERR_ARGUMENT, "the shape of %d dimensions is NULL", foreign->ndim);
        return NULL;
    }
    char *data = foreign->data ? (char *)foreign->data + foreign->byte_offset : NULL;
    Layout layout;
    if (wrap_layout(&layout, dtype, foreign->ndim, foreign->shape, foreign->strides, data) != XM_OK)
        return NULL;
    return wrap_is_aligned(dtype, &layout, data) ? tensor_borrow(device, dtype, &layout, data, loan)
                                                 : take_copy(device, dtype, &layout, data, loan);
}

XTensor *dlpack_view(const XTensor *whole, const DLTensor *layout) {
    XDType dtype = 0;
    Layout own;
    TRY_OR_NULL(find_dtype(layout->dtype, layout->dtype.bits * layout->dtype.lanes < 8, &dtype));
    TRY_OR_NULL(wrap_layout(&own, dtype, layout->ndim, layout->shape, layout->strides, whole));
    size_t size = xm_dtype_size(dtype);
    size_t start = (size_t)whole->offset * whole->element_bytes + layout->byte_offset;
    if (start % size != 0) {
        note_cause(XM_ERR_UNSUPPORTED, "byte %zu is no start of an element of %zu bytes", start, size);
        return NULL;
    }
    own.offset = (int64_t)(start / size);
    XTensor *view = tensor_view(whole, &own);
    if (view) {
        view->dtype = dtype;
        view->element_bytes = (uint32_t)size;
    }
    return view;
}

static void return_versioned(void *payload) {
    DLManagedTensorVersioned *managed = payload;
    if (managed->deleter)
        managed->deleter(managed);
}

static void return_legacy(void *payload) {
    DLManagedTensor *managed = payload;
    if (managed->deleter)
        managed->deleter(managed);
}

static XTensor *take_versioned(DLManagedTensorVersioned *managed) {
    if (managed->major == DL_MAJOR)
        return take(&managed->tensor, managed->flags & DL_IS_PADDED,
                    (Loan){return_versioned, managed, managed->flags & DL_READ_ONLY});
    note_cause(XM_ERR_UNSUPPORTED, "the struct is of DLPack %u.%u, and xmem knows version %d", managed->major,
               managed->minor, DL_MAJOR);
    return NULL;
}

XTensor *xm_from_dlpack(DLManagedTensorVersioned *managed) {
    return managed ? DELIVER(take_versioned(managed)) : MISSING_RESULT();
}

XTensor *xm_from_dlpack_legacy(DLManagedTensor *managed) {
    return managed ? DELIVER(take(&managed->tensor, false, (Loan){return_legacy, managed}))
                   : MISSING_RESULT();
}

/* ---- lending one ---- */

typedef struct Lending {
    union {
        DLManagedTensorVersioned versioned;
        DLManagedTensor legacy;
    };
    XTensor *view; /* locked and released, so that unlocking ends it; the shape and strides are its own */
    StreamNote stream;
    struct Lending *next;
} Lending;

/* Those that were let go during a capture, while their consumers' work could not be waited for. The list is
 * only pushed on, or taken whole. */
static Lending *_Atomic postponed;

static void postpone(Lending *lending) {
    lending->next = postponed;
    while (!atomic_compare_exchange_weak(&postponed, &lending->next, lending)) {
    }
}

static void end_or_postpone(Lending *lending) {
    Stamp cover = 0;
    if (!stream_cover(&lending->stream, &cover)) {
        postpone(lending);
        return;
    }
    (void)tensor_unlock(lending->view, cover);
    record_give(lending, sizeof *lending);
}

static void end_postponed(void) {
    for (Lending *lending = postponed ? atomic_exchange(&postponed, NULL) : NULL, *next = NULL; lending;
         lending = next) {
        next = lending->next;
        end_or_postpone(lending);
    }
}

static void end_lending(Lending *lending) {
    end_postponed();
    end_or_postpone(lending);
}

static void delete_versioned(DLManagedTensorVersioned *managed) {
    end_lending(managed->context);
}

static void delete_legacy(DLManagedTensor *managed) {
    end_lending(managed->context);
}

static XStatus check_lendable(const XTensor *tensor) {
    if (tensor_is_sparse(tensor) || count_lanes(tensor->dtype) > UINT16_MAX)
        return fail(XM_ERR_UNSUPPORTED, "DLPack cannot describe %s%s", tensor_text(tensor).text,
                    tensor_is_sparse(tensor) ? ": use xm_to_dense first" : "");
    return XM_OK;
}

static DLTensor describe(XTensor *view, char *data) {
    const Device *device = tensor_device(view);
    return (DLTensor){.data = tensor_count(view) > 0 ? data : NULL,
                      .device = device_is_host(device) ? (DLDevice){DL_CPU} : (DLDevice){DL_CUDA, device->id},
                      .ndim = view->rank,
                      .dtype = dlpack_type(view->dtype),
                      .shape = view->axes,
                      .strides = view->axes + view->rank};
}

XStatus dlpack_layout(XTensor *tensor, DLTensor *layout) {
    TRY(check_lendable(tensor));
    *layout = describe(tensor, NULL);
    return XM_OK;
}

static Lending *lend(const XTensor *tensor, XAccess access, DLTensor *description) {
    end_postponed();
    if (check_lendable(tensor) != XM_OK)
        return NULL;
    Lending *lending = record_take(sizeof *lending);
    if (!lending) {
        (void)fail_records();
        return NULL;
    }
    Layout layout;
    tensor_layout(tensor, &layout);
    XTensor *view = tensor_view(tensor, &layout);
    char *data = view ? tensor_lock(view, access) : NULL;
    if (data) {
        *description = describe(view, data);
        lending->view = view;
        lending->stream = stream_note(stream_current(tensor_device(view)));
    } else {
        record_give(lending, sizeof *lending);
    }
    xm_release(view);
    return data ? lending : NULL;
}

DLManagedTensorVersioned *xm_to_dlpack(XTensor *tensor, XAccess access) {
    if (!LIVE(tensor))
        return MISSING_RESULT();
    DLTensor description;
    Lending *lending = REPORT_RESULT(lend(tensor, access, &description));
    if (!lending)
        return NULL;
    uint64_t flags = (access & XM_WRITE ? 0 : DL_READ_ONLY) | (is_padded(tensor->dtype) ? DL_IS_PADDED : 0);
    lending->versioned =
        (DLManagedTensorVersioned){DL_MAJOR, DL_MINOR, lending, delete_versioned, flags, description};
    return &lending->versioned;
}

DLManagedTensor *xm_to_dlpack_legacy(XTensor *tensor) {
    if (!LIVE(tensor))
        return MISSING_RESULT();
    if (is_padded(tensor->dtype)) {
        (void)REPORT(fail(XM_ERR_UNSUPPORTED, "only DLPack's versioned struct can describe %s",
                          tensor_text(tensor).text));
        return NULL;
    }
    DLTensor description;
    Lending *lending = REPORT_RESULT(lend(tensor, XM_READ_WRITE, &description));
    if (!lending)
        return NULL;
    lending->legacy = (DLManagedTensor){description, lending, delete_legacy};
    return &lending->legacy;
}
