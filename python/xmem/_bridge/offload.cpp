/* Offloading: PyTorch's storages in a pool that spills. _bridge/__init__.py has the types. */
#include "offload/calls.h"
#include "offload/contents.h"
#include "offload/dispatch.h"
#include "offload/survey.h"

namespace {

using PoolHandle = std::shared_ptr<Pool>;

/* ---- pools ---- */

std::mutex pools_mutex;
std::vector<std::weak_ptr<Pool>> all_pools;

bool give_way(int gpu, size_t bytes) noexcept try {
    std::unique_lock<std::mutex> lock(pools_mutex);
    const std::vector<std::weak_ptr<Pool>> pools = all_pools;
    lock.unlock();
    return std::any_of(pools.begin(), pools.end(), [&](const std::weak_ptr<Pool> &weak) {
        const std::shared_ptr<Pool> pool = weak.lock();
        const size_t live = pool && id_of(pool->device) == gpu ? guests->live_bytes(pool->own.get()) : 0;
        if (live > 0)
            pool->set_limit(live - std::min(live, bytes + live / 32));
        return live > 0 && guests->live_bytes(pool->own.get()) < live;
    });
} catch (const std::exception &) {
    return false;
}

PoolReference reference_to(py::handle object) {
    SharedPool *pool = nullptr;
    if (!core->as_pool(object.ptr(), static_cast<void *>(&pool)))
        throw python_error();
    return PoolReference(guests->retain(pool));
}

py::tuple new_pool(const py::type &type, int dev_id, size_t limit, const py::object &spill_to,
                   const py::object &parking) {
    auto *blocks = new Blocks(device_of(dev_id));
    const auto object = py::reinterpret_steal<py::object>(guests->new_pool(
        reinterpret_cast<PyTypeObject *>(type.ptr()), dev_id, limit, spill_to.ptr(), blocks));
    if (!object)
        throw python_error();
    const PoolHandle pool(
        new Pool{.device = device_of(dev_id),
                 .own = reference_to(object),
                 .parking = reference_to(parking),
                 .addresses_homes = parking.is(spill_to) && spill_to.attr("spill_to").is_none(),
                 .ceiling = limit,
                 .blocks = blocks,
                 .limit = limit});
    const std::lock_guard<std::mutex> lock(pools_mutex);
    std::erase_if(all_pools, [](const std::weak_ptr<Pool> &weak) { return weak.expired(); });
    all_pools.push_back(pool);
    return py::make_tuple(object, pool);
}

void set_limit(const PoolHandle &pool, size_t limit) {
    const py::gil_scoped_release released;
    pool->set_limit(limit);
}

void end_pass(const PoolHandle &pool) {
    const py::gil_scoped_release released;
    if (!guests->end_pass(pool->own.get(), pool->stream()))
        pool->raise_failure("planning the next pass", 0);
}

void dismiss_leftovers(const PoolHandle &pool) {
    for (const std::shared_ptr<Member> &member : Members::all().of(*pool))
        if (pool->is_closed || (!member->is_kept && member->saves == 0))
            dismiss(member);
}

void close_pool(const PoolHandle &pool) {
    pool->is_closed = true;
    dismiss_leftovers(pool);
}

/* ---- the model's tensors ---- */

/* Whether another library may still have its address. Each export refers to the storage, or to the tensor. */
bool is_exported(const PoolHandle &pool, const at::Tensor &tensor) {
    c10::StorageImpl *storage = tensor.storage().unsafeGetStorageImpl();
    const bool was_member = watch_death(tensor.storage());
    if (!storage->allocator() || (!was_member && storage->allocator() != allocator_of(pool->device)))
        return false;
    storage->set_resizable(tensor.storage().use_count() <= 2 &&
                           (tensor.requires_grad() || tensor.use_count() == 1));
    return !storage->resizable();
}

/* False if its memory is not PyTorch's to move. */
bool keep_own(const PoolHandle &pool, const at::Tensor &tensor) {
    if (!lies_on(pool->device, tensor))
        return true;
    const bool must_wait = !tensor.storage().resizable() && is_exported(pool, tensor);
    return keep(pool, tensor, "a tensor of the model") || must_wait ||
           Parked::owns(tensor.storage().unsafeGetStorageImpl());
}

py::list keep_all(const PoolHandle &pool, const py::iterable &tensors) {
    py::list foreign;
    for (const py::handle tensor : tensors)
        if (!keep_own(pool, THPVariable_Unpack(tensor.ptr())))
            foreign.append(tensor);
    return foreign;
}

at::Tensor adopt_array(const PoolHandle &pool, const py::object &array) {
    size_t bytes = 0;
    const XTensor *source = guests->tensor_of_array(array.ptr(), &bytes);
    if (!source)
        throw python_error();
    return bytes_of(adopt(pool, source, bytes));
}

std::optional<at::Tensor> take_over(const PoolHandle &pool, const at::Tensor &tensor) {
    const std::shared_ptr<Member> member = has_own_data(tensor) ? member_of(tensor) : nullptr;
    if (!member || member->pool == pool || member->pool->is_closed || member->is_parked || member->skew > 0 ||
        Member::room_for(member->bytes) > pool->ceiling)
        return std::nullopt;
    member->end_loan_at_home();
    return adopt_array(pool, array_of(*member));
}

bool lies_in_another(const PoolHandle &pool, const at::Tensor &tensor) {
    const std::shared_ptr<Member> member = has_own_data(tensor) ? member_of(tensor) : nullptr;
    return member && member->pool != pool && !member->pool->is_closed;
}

void keep_gradient(const PoolHandle &pool, const at::Tensor &parameter) {
    keep_own(pool, parameter.grad());
}

void prepare_export(const at::Tensor &tensor) {
    c10::StorageImpl *storage = has_own_data(tensor) ? tensor.storage().unsafeGetStorageImpl() : nullptr;
    if (const std::shared_ptr<Member> member = Members::all().find(storage)) {
        dismiss(member);
        storage->set_resizable(false);
    }
}

at::Tensor copy_bytes(const at::Tensor &bytes, int dev_id) {
    const py::gil_scoped_release released;
    const c10::Device device = device_of(dev_id);
    const size_t skew = device == bytes.device() ? Member::skew_of(bytes.const_data_ptr()) : 0;
    return bytes_of(storage_over(skewed_memory(device, bytes.nbytes(), skew), bytes.nbytes())).copy_(bytes);
}

at::Tensor parked_bytes(const PoolHandle &pool, size_t count) {
    return bytes_of(storage_over(Parked::memory(pool, count), count));
}

/* ---- autograd's hooks ---- */

py::capsule pack(const PoolHandle &pool, const at::Tensor &tensor) {
    return {new Saved(pool, tensor), [](void *saved) { delete static_cast<Saved *>(saved); }};
}

at::Tensor unpack(const py::capsule &saved) {
    return saved.get_pointer<Saved>()->unpack();
}

PyMethodDef functions[] = {
    {"call_module", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call_module)),
     METH_FASTCALL | METH_KEYWORDS, nullptr},
    {},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "xmem._bridge.offload", nullptr, -1, functions};

void define(py::module_ &module) {
    using torch::wrap_pybind_function;
    py::class_<Pool, PoolHandle>(module, "Record", py::module_local())
        .def_property_readonly("limit", [](const Pool &pool) { return pool.limit.load(); })
        .def_property_readonly("needed", [](const Pool &pool) { return pool.needed.load(); })
        .def_readonly("addresses_homes", &Pool::addresses_homes)
        .def("set_limit", wrap_pybind_function(set_limit))
        .def("end_pass", wrap_pybind_function(end_pass))
        .def("keep", wrap_pybind_function(keep_all))
        .def("adopt", wrap_pybind_function(adopt_array))
        .def("take_over", wrap_pybind_function(take_over))
        .def("lies_in_another", wrap_pybind_function(lies_in_another))
        .def("keep_gradient", wrap_pybind_function(keep_gradient))
        .def("pack", wrap_pybind_function(pack))
        .def("parked_bytes", wrap_pybind_function(parked_bytes))
        .def("dismiss_leftovers", wrap_pybind_function(dismiss_leftovers))
        .def("close", wrap_pybind_function(close_pool));
    module.def("new_pool", wrap_pybind_function(new_pool))
        .def("intercept_new_operators", wrap_pybind_function(Interception::extend))
        .def("contents_of", wrap_pybind_function(contents_of))
        .def("gradients_of", wrap_pybind_function(gradients_of))
        .def("tensors_in", wrap_pybind_function(tensors_in))
        .def("prepare_export", wrap_pybind_function(prepare_export))
        .def("bytes_of_member", wrap_pybind_function(bytes_of_member))
        .def("copy_bytes", wrap_pybind_function(copy_bytes))
        .def("unpack", wrap_pybind_function(unpack))
        .def("with_own_leaves", wrap_pybind_function(Saved::with_own_leaves));
    module.attr("give_way") = py::capsule(reinterpret_cast<void *>(give_way), "xmem.give_way");
}

} // namespace

PyMODINIT_FUNC PyInit_offload() {
    HANDLE_TH_ERRORS
    core = static_cast<const Core *>(PyCapsule_Import(CORE_CAPSULE, 0));
    guests = core ? static_cast<const CoreGuests *>(PyCapsule_Import(GUESTS_CAPSULE, 0)) : nullptr;
    if (!guests)
        return nullptr;
    make_shortage = py::object(py::module_::import("xmem._torch_mover").attr("OutOfMemoryError").attr("like"))
                        .release()
                        .ptr();
    auto module = py::reinterpret_steal<py::module_>(PyModule_Create(&definition));
    if (module)
        define(module);
    return module.release().ptr();
    END_HANDLE_TH_ERRORS
}
