/* Offloading: PyTorch's storages in a pool that spills. _bridge/__init__.py has the types. */
#include <ATen/SavedTensorHooks.h>
#include <torch/csrc/autograd/python_variable.h>

#include "offload/operators.h"

namespace {

template <typename T> py::capsule capsule_of(T value) {
    return {new T(std::move(value)), [](void *held) { delete static_cast<T *>(held); }};
}

template <typename T> T &inside(py::handle capsule) {
    return *py::cast<py::capsule>(capsule).get_pointer<T>();
}

const std::shared_ptr<Pool> &pool_in(py::handle capsule) {
    return inside<std::shared_ptr<Pool>>(capsule);
}

const at::Tensor &tensor_in(py::handle object) {
    TORCH_CHECK_TYPE(THPVariable_Check(object.ptr()), "expected a tensor");
    return THPVariable_Unpack(object.ptr());
}

py::object wrap(const at::Tensor &tensor) {
    return py::reinterpret_steal<py::object>(THPVariable_Wrap(tensor));
}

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

py::object new_pool(const py::tuple &given) {
    const auto dev_id = given[1].cast<int>();
    const auto limit = given[2].cast<size_t>();
    const PoolReference spill_to = reference_to(given[3]);
    PoolReference parking = reference_to(given[4]);
    const bool addresses_homes = parking == spill_to;
    auto *blocks = new Blocks(device_of(dev_id));
    const auto object = py::reinterpret_steal<py::object>(guests->new_pool(
        reinterpret_cast<PyTypeObject *>(given[0].ptr()), dev_id, limit, spill_to.get(), blocks));
    if (!object)
        throw python_error();
    std::shared_ptr<Pool> pool(new Pool{device_of(dev_id), device_of(given[3].attr("_dev_id").cast<int>()),
                                        reference_to(object), std::move(parking), addresses_homes, limit,
                                        blocks, limit});
    const std::lock_guard<std::mutex> lock(pools_mutex);
    std::erase_if(all_pools, [](const std::weak_ptr<Pool> &weak) { return weak.expired(); });
    all_pools.push_back(pool);
    return py::make_tuple(object, capsule_of(std::move(pool)));
}

py::object limits(const py::tuple &given) {
    const Pool &pool = *pool_in(given[0]);
    return py::make_tuple(pool.limit.load(), pool.needed.load());
}

py::object set_limit(const py::tuple &given) {
    pool_in(given[0])->set_limit(given[1].cast<size_t>());
    return py::none();
}

py::object end_pass(const py::tuple &given) {
    const Pool &pool = *pool_in(given[0]);
    const py::gil_scoped_release released;
    if (!guests->end_pass(pool.own.get(), pool.stream()))
        pool.raise_failure("planning the next pass", 0);
    return {};
}

/* ---- the model's tensors ---- */

/* NumPy's arrays refer to the storage, so once only this tensor and Python do, there are none. */
void forget_numpy(const at::Tensor &tensor) {
    c10::StorageImpl *storage = tensor.storage().unsafeGetStorageImpl();
    watch_death(tensor.storage());
    if (tensor.storage().use_count() <= 2)
        storage->set_resizable(true);
}

/* False if its memory is not PyTorch's to move. */
bool keep(const std::shared_ptr<Pool> &pool, const at::Tensor &tensor) {
    if (!has_own_data(tensor) || tensor.device() != pool->device || tensor.storage().nbytes() == 0)
        return true;
    c10::StorageImpl *storage = tensor.storage().unsafeGetStorageImpl();
    const bool is_exported = !storage->resizable() && storage->allocator() == allocator_of(pool->device);
    if (is_exported)
        forget_numpy(tensor);
    const std::shared_ptr<Member> member = join(pool, tensor, "a tensor of the model");
    if (member && member->pool == pool) {
        member->is_kept = true;
        member->end_loan_at_home();
    }
    return member || is_exported || Parked::owns(storage);
}

py::object keep_all(const py::tuple &given) {
    py::list foreign;
    for (const py::handle tensor : given[1])
        if (!keep(pool_in(given[0]), tensor_in(tensor)))
            foreign.append(tensor);
    return foreign;
}

py::object keep_gradient(const py::tuple &given) {
    keep(pool_in(given[0]), tensor_in(given[1]).grad());
    return py::none();
}

py::object end_survey(const py::tuple &given) {
    const Pool &pool = *pool_in(given[0]);
    const auto dismisses_all = given[1].cast<bool>();
    for (const std::shared_ptr<Member> &member : Members::all().of(pool))
        if (dismisses_all || (!member->is_kept && member->saves == 0))
            dismiss(member);
    intercept_new_operators();
    return py::none();
}

/* A vector of bytes with a storage of its own, which on the same device is as aligned as the original. */
py::object copy_bytes(const py::tuple &given) {
    const at::Tensor &bytes = tensor_in(given[0]);
    const c10::Device device = device_of(given[1].cast<int>());
    const size_t skew = device == bytes.device() ? Member::skew_of(bytes.const_data_ptr()) : 0;
    const at::Tensor copy =
        bytes_of(storage_over(skewed_memory(device, bytes.nbytes(), skew), bytes.nbytes()));
    const py::gil_scoped_release released;
    copy.copy_(bytes);
    const py::gil_scoped_acquire gil;
    return wrap(copy);
}

py::object parked_bytes(const py::tuple &given) {
    const auto count = given[1].cast<size_t>();
    return wrap(bytes_of(storage_over(Parked::memory(pool_in(given[0]), count), count)));
}

/* ---- the tensors that autograd saves ---- */

/* Hooks take autograd's check for writes away, so this makes it. */
struct Saved {
    at::Tensor tensor;
    uint32_t version;
    std::shared_ptr<void> claim;
};

/* A batch may be a view of a whole data set, which is no activation. */
bool is_excerpt(const at::Tensor &tensor) {
    return !tensor.requires_grad() && has_own_data(tensor) && tensor.nbytes() < tensor.storage().nbytes() / 4;
}

py::object pack(const py::tuple &given) {
    const at::Tensor &tensor = tensor_in(given[1]);
    const std::shared_ptr<Member> member =
        is_excerpt(tensor) ? nullptr
                           : join(pool_in(given[0]), tensor, "a tensor that is saved for the backward pass");
    Saved saved = {tensor.tensor_data(), static_cast<uint32_t>(tensor._version())};
    if (member) {
        member->saves++;
        saved.claim = {nullptr, [member](void *) { member->saves--; }};
    }
    return capsule_of(std::move(saved));
}

py::object unpack(const py::tuple &given) {
    const auto &[tensor, version, claim] = inside<Saved>(given[0]);
    TORCH_CHECK(
        tensor._version() == version,
        "one of the variables needed for gradient computation has been modified by an inplace operation: [",
        tensor.toString(), tensor.is_nested() ? "" : c10::str(" ", tensor.sizes()), "] is at version ",
        tensor._version(), "; expected version ", version, " instead.");
    return wrap(tensor);
}

/* ---- calls of modules. These have no Python frames, which a compiler would trace and Ctrl-C could cut ----
 */

/* Calls one of PyTorch's functions as it ends, whatever exception is under way. */
class Finally {
  public:
    explicit Finally(py::object function, py::tuple arguments = py::tuple())
        : undo(std::move(function)), given(std::move(arguments)) {}
    Finally(const Finally &) = delete;
    Finally &operator=(const Finally &) = delete;
    ~Finally() {
        const py::error_scope pending;
        Py_XDECREF(PyObject_Call(undo.ptr(), given.ptr(), nullptr));
    }

  private:
    py::object undo;
    py::tuple given;
};

/* Hooks of the user's or of a checkpoint come first. Without gradients nothing saves autocast's copies of the
 * weights, and its cache would gather all of them on the device. */
void begin_outermost_call(py::handle hooks, std::optional<Finally> &finally) {
    const py::module_ torch = py::module_::import("torch._C");
    if (!c10::GradMode::is_enabled()) {
        const py::object set_cache = torch.attr("set_autocast_cache_enabled");
        finally.emplace(set_cache, py::make_tuple(torch.attr("is_autocast_cache_enabled")()));
        set_cache(false);
    } else if (at::SavedTensorDefaultHooks::is_enabled() && !at::SavedTensorDefaultHooks::get_hooks()) {
        torch.attr("_autograd").attr("_push_saved_tensors_default_hooks")(*hooks);
        finally.emplace(torch.attr("_autograd").attr("_pop_saved_tensors_default_hooks"));
    }
}

struct Depth {
    Depth() {
        call_depth++;
    }
    Depth(const Depth &) = delete;
    Depth &operator=(const Depth &) = delete;
    ~Depth() {
        call_depth--;
        Loans::all().end_outdated();
    }
};

PyObject *call_module(PyObject * /* module */, PyObject *arguments, PyObject *keywords) {
    HANDLE_TH_ERRORS
    enum { ON_CALL, HOOKS, MODULE, FORMER, OWN_ARGUMENTS };
    static thread_local PyObject *entered; /* the hooks of the innermost model that is being called */
    const auto given = py::reinterpret_borrow<py::tuple>(arguments);
    const py::object module = given[MODULE]();
    const py::object hooks = given[HOOKS];
    std::optional<Finally> finally;
    if (hooks.ptr() != entered) {
        if (torch::autograd::get_current_graph_task_id() < 0)
            given[ON_CALL](module);
        begin_outermost_call(hooks, finally);
    }
    const py::object inner = given[FORMER].is_none() ? module.attr("_call_impl") : py::object(given[FORMER]);
    const auto rest =
        py::reinterpret_steal<py::object>(PyTuple_GetSlice(arguments, OWN_ARGUMENTS, PY_SSIZE_T_MAX));
    const Depth depth;
    PyObject *const outer = std::exchange(entered, hooks.ptr());
    PyObject *result = rest ? PyObject_Call(inner.ptr(), rest.ptr(), keywords) : nullptr;
    entered = outer;
    return result;
    END_HANDLE_TH_ERRORS
}

/* ---- the module ---- */

template <py::object (*function)(const py::tuple &)>
PyObject *exposed(PyObject * /* module */, PyObject *arguments) {
    HANDLE_TH_ERRORS
    py::object result = function(py::reinterpret_borrow<py::tuple>(arguments));
    return (result ? std::move(result) : py::none()).release().ptr();
    END_HANDLE_TH_ERRORS
}

PyMethodDef functions[] = {
    {"new_pool", exposed<new_pool>, METH_VARARGS, nullptr},
    {"limits", exposed<limits>, METH_VARARGS, nullptr},
    {"set_limit", exposed<set_limit>, METH_VARARGS, nullptr},
    {"end_pass", exposed<end_pass>, METH_VARARGS, nullptr},
    {"keep", exposed<keep_all>, METH_VARARGS, nullptr},
    {"keep_gradient", exposed<keep_gradient>, METH_VARARGS, nullptr},
    {"end_survey", exposed<end_survey>, METH_VARARGS, nullptr},
    {"copy_bytes", exposed<copy_bytes>, METH_VARARGS, nullptr},
    {"parked_bytes", exposed<parked_bytes>, METH_VARARGS, nullptr},
    {"pack", exposed<pack>, METH_VARARGS, nullptr},
    {"unpack", exposed<unpack>, METH_VARARGS, nullptr},
    {"call_module", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call_module)),
     METH_VARARGS | METH_KEYWORDS, nullptr},
    {},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "xmem._bridge.offload", nullptr, -1, functions};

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
        module.attr("give_way") = py::capsule(reinterpret_cast<void *>(give_way), "xmem.give_way");
    return module.release().ptr();
    END_HANDLE_TH_ERRORS
}
