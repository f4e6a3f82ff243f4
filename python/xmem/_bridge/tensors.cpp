/* Flushing PyTorch's tensors, and making ordinary ones of loaded arrays. _bridge/__init__.py has the types.
 */
#include <ATen/EmptyTensor.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/csrc/Dtype.h>
#include <torch/csrc/autograd/python_variable.h>

#include <set>
#include <utility>

#include "storage.h"

namespace {

using c10::DispatchKey;
using c10::DispatchKeySet;

/* ---- looking at tensors ---- */

/* DispatchKeySet's own difference keeps the bits of the back ends. */
bool has_other_keys(DispatchKeySet keys, DispatchKeySet usual) {
    return keys.raw_repr() & ~usual.raw_repr();
}

/* Tracing, torch.func's transforms and dispatch modes all have to see the copy. */
bool is_intercepted() {
    return has_other_keys(c10::impl::tls_local_dispatch_key_set().included_, c10::default_included_set);
}

/* Whether its bytes, its layout and its place in the backward pass are all that there is to it. */
bool is_plain(PyObject *object) {
    static constexpr DispatchKeySet USUAL(
        {DispatchKey::CPU, DispatchKey::CUDA, DispatchKey::ADInplaceOrView, DispatchKey::AutogradCPU,
         DispatchKey::AutocastCPU, DispatchKey::AutocastCUDA, DispatchKey::Conjugate, DispatchKey::Negative});
    if (!THPVariable_CheckExact(object) || is_intercepted())
        return false;
    const at::Tensor &tensor = THPVariable_Unpack(object);
    return !has_other_keys(tensor.key_set(), USUAL) && !tensor._fw_grad(0).defined() &&
           !is_lazy(*tensor.storage().unsafeGetStorageImpl());
}

/* From its first element to the end of its last. */
size_t span_bytes(const at::Tensor &tensor) {
    int64_t span = 1;
    for (int64_t axis = 0; axis < tensor.dim(); axis++)
        span += (tensor.size(axis) - 1) * tensor.stride(axis);
    return tensor.numel() > 0 ? static_cast<size_t>(span) * tensor.itemsize() : 0;
}

void check_storage(const at::Tensor &tensor) {
    const size_t bytes = span_bytes(tensor);
    const size_t needed = static_cast<size_t>(tensor.storage_offset()) * tensor.itemsize() + bytes;
    if (bytes > 0 && tensor.storage().nbytes() < needed) {
        core->refuse(c10::str("a tensor of shape ", tensor.sizes(), " needs ", needed,
                              " bytes, and its storage has been shrunk to ", tensor.storage().nbytes())
                         .c_str());
        throw python_error();
    }
}

/* ---- making tensors ---- */

at::TensorBase tensor_over(c10::Storage storage, caffe2::TypeMeta dtype, at::IntArrayRef sizes,
                           at::IntArrayRef strides, int64_t offset = 0) {
    const DispatchKeySet keys(storage.device().is_cpu() ? DispatchKey::CPU : DispatchKey::CUDA);
    at::TensorBase tensor = at::detail::make_tensor_base<c10::TensorImpl>(std::move(storage), keys, dtype);
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
    return tensor;
}

/* ---- flushing ---- */

struct Move {
    Py_ssize_t place;
    at::Tensor source;
    c10::Storage held; /* another thread may give the source a new one meanwhile */
    c10::DataPtr memory;
};

/* The results are made between `start` and `finish`, while the bytes travel. Both run without the GIL, and
 * false leaves xmem's last error. */
class Flush {
  public:
    Flush(int dev_id, SharedPool *pool) : batch{nullptr, 0, dev_id, pool, {}, nullptr} {}
    Flush(const Flush &) = delete;
    Flush &operator=(const Flush &) = delete;
    ~Flush() {
        finish();
    }

    bool start(std::vector<Move> &moves) {
        copies.reserve(moves.size());
        for (Move &move : moves)
            make_dense(move);
        if (!settle_streams())
            return false;
        const c10::DeviceGuard guard(device_of(batch.dev_id));
        return batch.pool ? flush_to_pool(moves) : copy_to_torch(moves);
    }

    bool finish() {
        return !std::exchange(under_way, false) || core->await(&batch);
    }

  private:
    /* This gives the strides that .to() gives. */
    void make_dense(Move &move) {
        const at::Tensor &source = move.source;
        if (!source.is_non_overlapping_and_dense() || source.is_conj() || source.is_neg())
            move.source = source.detach().clone();
        move.held = source.storage();
        if (source.is_cuda())
            gpus.insert(source.get_device());
        if (source.numel() > 0)
            copies.push_back({source.const_data_ptr(), id_of(source.device()), source.nbytes(), {}});
    }

    /* The host's threads read the sources, and one of these streams may still be writing to pinned memory. */
    bool settle_streams() {
        batch.stream = current_stream(batch.dev_id != HOST || gpus.empty() ? batch.dev_id : *gpus.begin());
        gpus.erase(batch.stream.dev_id);
        return core->finish(batch.stream) && std::all_of(gpus.begin(), gpus.end(), [](int gpu) {
                   return core->finish(current_stream(gpu));
               });
    }

    bool send() {
        handles.resize(2 * copies.size());
        batch.copies = copies.data();
        batch.count = copies.size();
        batch.handles = handles.data();
        under_way = !copies.empty() && core->send(&batch);
        return under_way || copies.empty();
    }

    bool flush_to_pool(std::vector<Move> &moves) {
        if (!send())
            return false;
        const Copy *copy = copies.data();
        for (Move &move : moves)
            move.memory = move.source.numel() > 0 ? Leased::memory((copy++)->to)
                                                  : c10::DataPtr(nullptr, device_of(batch.dev_id));
        return true;
    }

    bool copy_to_torch(std::vector<Move> &moves) {
        c10::Allocator *allocator = allocator_of(device_of(batch.dev_id));
        Copy *copy = copies.data();
        for (Move &move : moves) {
            move.memory = allocator->allocate(move.source.nbytes());
            if (move.source.numel() > 0)
                (copy++)->to.data = move.memory.get();
        }
        return send();
    }

    Batch batch; /* without a pool for PyTorch's allocator */
    bool under_way = false;
    std::set<int> gpus;
    std::vector<Copy> copies;
    std::vector<XTensor *> handles;
};

int as_optional_pool(PyObject *object, void *pool) {
    return object == Py_None || core->as_pool(object, pool);
}

/* One pass of the collector over the new objects is enough. */
void hand_out(std::vector<Move> &moves, const py::list &results) {
    const std::unique_ptr<const void, void (*)(const void *)> resume(PyGC_Disable() ? &moves : nullptr,
                                                                     [](const void *) { PyGC_Enable(); });
    for (Move &move : moves) {
        const at::Tensor &source = move.source;
        results[static_cast<size_t>(move.place)] = py::reinterpret_steal<py::object>(
            THPVariable_Wrap(tensor_over(storage_over(std::move(move.memory), source.nbytes()),
                                         source.dtype(), source.sizes(), source.strides())));
    }
}

template <typename Step> bool without_gil(Step step) {
    const py::gil_scoped_release released;
    return step();
}

bool move_all(std::vector<Move> &moves, int dev_id, SharedPool *pool, const py::list &results) {
    Flush flush(dev_id, pool);
    if (!without_gil([&] { return flush.start(moves); }))
        return false;
    hand_out(moves, results);
    return without_gil([&] { return flush.finish(); });
}

PyObject *flush(PyObject * /* module */, PyObject *arguments) {
    HANDLE_TH_ERRORS
    PyObject *tensors = nullptr;
    int dev_id = HOST;
    SharedPool *pool = nullptr;
    int always = 0;
    if (!PyArg_ParseTuple(arguments, "O!iO&p", &PyList_Type, &tensors, &dev_id, as_optional_pool, &pool,
                          &always))
        return nullptr;
    const auto results = py::reinterpret_steal<py::list>(PySequence_List(tensors));
    py::list refused;
    py::list differentiable;
    std::vector<Move> moves;
    moves.reserve(results.size());
    for (Py_ssize_t place = 0; place < PyList_GET_SIZE(results.ptr()); place++) {
        PyObject *object = PyList_GET_ITEM(results.ptr(), place);
        if (!is_plain(object)) {
            refused.append(place);
            continue;
        }
        const at::Tensor &tensor = THPVariable_Unpack(object);
        if (!always && id_of(tensor.device()) == dev_id)
            continue;
        check_storage(tensor);
        moves.push_back({place, tensor, {}, {}});
        if (tensor.requires_grad() && c10::GradMode::is_enabled())
            differentiable.append(place);
    }
    if (!moves.empty() && !move_all(moves, dev_id, pool, results))
        return core->raise_last_error();
    return PyTuple_Pack(3, results.ptr(), refused.ptr(), differentiable.ptr());
    END_HANDLE_TH_ERRORS
}

PyObject *exposed(PyObject * /* module */, PyObject *tensors) {
    HANDLE_TH_ERRORS
    py::list places;
    bool are_tracked = true;
    Py_ssize_t place = 0;
    for (const py::handle object : py::handle(tensors)) {
        if (is_plain(object.ptr())) {
            const c10::Storage &storage = THPVariable_Unpack(object.ptr()).storage();
            if (storage.data() &&
                (storage.device().is_cuda() || at::detail::getCUDAHooks().isPinnedPtr(storage.data()))) {
                places.append(place);
                are_tracked &= storage.allocator() && storage.data_ptr().get_context();
            }
        }
        place++;
    }
    return PyTuple_Pack(2, places.ptr(), are_tracked ? Py_True : Py_False);
    END_HANDLE_TH_ERRORS
}

/* ---- ties ---- */

PyObject *extent(PyObject * /* module */, PyObject *object) {
    HANDLE_TH_ERRORS
    if (!is_plain(object))
        Py_RETURN_NONE;
    const at::Tensor &tensor = THPVariable_Unpack(object);
    check_storage(tensor);
    return Py_BuildValue(
        "iNnn", id_of(tensor.device()), PyLong_FromVoidPtr(const_cast<void *>(tensor.const_data_ptr())),
        static_cast<Py_ssize_t>(span_bytes(tensor)), static_cast<Py_ssize_t>(tensor.itemsize()));
    END_HANDLE_TH_ERRORS
}

PyObject *bytes_at(PyObject * /* module */, PyObject *arguments) {
    HANDLE_TH_ERRORS
    int dev_id = HOST;
    PyObject *address = nullptr;
    Py_ssize_t count = 0;
    if (!PyArg_ParseTuple(arguments, "iO!n", &dev_id, &PyLong_Type, &address, &count))
        return nullptr;
    c10::DataPtr borrowed(PyLong_AsVoidPtr(address), device_of(dev_id));
    return THPVariable_Wrap(tensor_over(storage_over(std::move(borrowed), static_cast<size_t>(count)),
                                        caffe2::TypeMeta::Make<uint8_t>(), {count}, {1}));
    END_HANDLE_TH_ERRORS
}

PyObject *share_version(PyObject * /* module */, PyObject *arguments) {
    HANDLE_TH_ERRORS
    PyObject *pair[2] = {};
    if (!PyArg_ParseTuple(arguments, "O!O!", THPVariableClass, &pair[0], THPVariableClass, &pair[1]))
        return nullptr;
    c10::TensorImpl *tensor = THPVariable_Unpack(pair[0]).unsafeGetTensorImpl();
    const c10::TensorImpl *model = THPVariable_Unpack(pair[1]).unsafeGetTensorImpl();
    if (!tensor->is_inference() && model->version_counter().enabled())
        tensor->set_version_counter(model->version_counter());
    Py_RETURN_NONE;
    END_HANDLE_TH_ERRORS
}

/* ---- loading ---- */

PyObject *new_pool(PyObject * /* module */, PyObject *arguments) {
    HANDLE_TH_ERRORS
    int gpu = 0;
    return PyArg_ParseTuple(arguments, "i", &gpu) ? core->new_pool(gpu, new TorchPlacement(gpu)) : nullptr;
    END_HANDLE_TH_ERRORS
}

PyObject *adopt(PyObject * /* module */, PyObject *arguments) {
    HANDLE_TH_ERRORS
    PyObject *array = nullptr;
    int dev_id = HOST;
    THPDtype *torch_dtype = nullptr;
    Lease lease = {};
    Axes axes = {};
    if (!PyArg_ParseTuple(arguments, "OiO!", &array, &dev_id, &THPDtypeType, &torch_dtype) ||
        !core->take(array, current_stream(dev_id), &lease, &axes))
        return nullptr;
    c10::DataPtr memory = Leased::memory(lease);
    const auto dtype = c10::scalarTypeToTypeMeta(torch_dtype->scalar_type);
    const at::IntArrayRef sizes(axes.dims, static_cast<size_t>(axes.rank));
    const at::IntArrayRef strides(axes.strides, sizes.size());
    const size_t bytes = at::detail::computeStorageNbytes(sizes, strides, dtype.itemsize());
    auto *placement = static_cast<TorchPlacement *>(core->placement_of(lease.pool));
    if (bytes == 0)
        memory = c10::DataPtr(nullptr, device_of(dev_id));
    if (bytes == 0 || !placement)
        return THPVariable_Wrap(tensor_over(storage_over(std::move(memory), bytes), dtype, sizes, strides));
    const c10::Storage block = placement->storage_at(lease.data);
    const auto offset = static_cast<const char *>(lease.data) - static_cast<const char *>(block.data());
    return THPVariable_Wrap(
        tensor_over(block, dtype, sizes, strides, offset / static_cast<int64_t>(dtype.itemsize())));
    END_HANDLE_TH_ERRORS
}

PyMethodDef functions[] = {
    {"flush", flush, METH_VARARGS, nullptr},
    {"exposed", exposed, METH_O, nullptr},
    {"extent", extent, METH_O, nullptr},
    {"bytes_at", bytes_at, METH_VARARGS, nullptr},
    {"share_version", share_version, METH_VARARGS, nullptr},
    {"new_pool", new_pool, METH_VARARGS, nullptr},
    {"adopt", adopt, METH_VARARGS, nullptr},
    {},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "xmem._bridge.tensors", nullptr, -1, functions};

} // namespace

PyMODINIT_FUNC PyInit_tensors() {
    core = static_cast<const Core *>(PyCapsule_Import(CORE_CAPSULE, 0));
    return core ? PyModule_Create(&definition) : nullptr;
}
