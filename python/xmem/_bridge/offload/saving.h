/* The tensors that autograd saves for the backward pass. All of this needs the GIL. */
#ifndef XMEM_PYTHON_OFFLOAD_SAVING_H
#define XMEM_PYTHON_OFFLOAD_SAVING_H

#include <torch/csrc/autograd/python_variable.h>

#include <span>

#include "joining.h"

/* While it lasts, the caller's own data stays out of the pool: others may be reading it, or a data set that
 * it is a view of. An input that needs a gradient is an activation like any other. */
class Inputs {
  public:
    explicit Inputs(std::span<PyObject *const> arguments) : count(storages.size()) {
        for (PyObject *argument : arguments)
            collect(argument, 1);
    }
    Inputs(const Inputs &) = delete;
    Inputs &operator=(const Inputs &) = delete;
    ~Inputs() {
        storages.resize(count);
    }

    static bool include(const at::Tensor &tensor) {
        if (tensor.requires_grad() || !has_own_data(tensor))
            return false;
        return tensor.nbytes() < tensor.storage().nbytes() / 4 ||
               std::find(storages.begin(), storages.end(), tensor.storage().unsafeGetStorageImpl()) !=
                   storages.end();
    }

  private:
    static void collect(py::handle nest, int depth) {
        enum { DEEPEST = 3, LONGEST = 256 };
        if (depth > DEEPEST)
            return;
        if (THPVariable_Check(nest.ptr())) {
            if (const at::Tensor &tensor = THPVariable_Unpack(nest.ptr()); has_own_data(tensor))
                storages.push_back(tensor.storage().unsafeGetStorageImpl());
        } else if (PyDict_Check(nest.ptr())) {
            for (const auto [key, value] : py::reinterpret_borrow<py::dict>(nest))
                collect(value, depth + 1);
        } else if ((PyTuple_Check(nest.ptr()) || PyList_Check(nest.ptr())) && py::len(nest) <= LONGEST) {
            for (const py::handle item : nest)
                collect(item, depth + 1);
        }
    }

    static inline thread_local std::vector<const c10::StorageImpl *> storages;
    const size_t count;
};

/* Under hooks, autograd neither checks for writes nor gives a leaf back as the object that it was. */
class Saved {
  public:
    Saved(const std::shared_ptr<Pool> &pool, const at::Tensor &given)
        : member(Inputs::include(given) ? nullptr
                                        : join(pool, given, "a tensor that is saved for the backward pass")),
          is_leaf(given.is_leaf()), tensor(is_leaf ? given : given.tensor_data()), version(given._version()) {
        if (member)
            member->saves++;
    }
    Saved(const Saved &) = delete;
    Saved &operator=(const Saved &) = delete;
    ~Saved() {
        if (member)
            member->saves--;
    }

    at::Tensor unpack() const {
        TORCH_CHECK(tensor._version() == version,
                    "one of the variables needed for gradient computation has been modified by an inplace "
                    "operation: [",
                    tensor.toString(), tensor.is_nested() ? "" : c10::str(" ", tensor.sizes()),
                    "] is at version ", tensor._version(), "; expected version ", version, " instead.");
        if (unpacked)
            unpacked->push_back(is_leaf ? tensor : at::Tensor());
        return tensor;
    }

    /* What a custom function's `saved_tensors` gives, with each leaf as itself. */
    static py::object with_own_leaves(const py::object &get_tensors, const py::object &context) {
        std::vector<at::Tensor> leaves;
        std::vector<at::Tensor> *const outer = std::exchange(unpacked, &leaves);
        const auto end = c10::make_scope_exit([outer] { unpacked = outer; });
        py::list tensors = py::tuple(get_tensors(context));
        const auto is_tensor = [](py::handle item) { return !item.is_none(); };
        if (static_cast<size_t>(std::count_if(tensors.begin(), tensors.end(), is_tensor)) != leaves.size())
            return py::tuple(tensors);
        auto leaf = leaves.begin();
        for (size_t place = 0; leaf != leaves.end(); place++)
            if (is_tensor(tensors[place]) && leaf++->defined() && is_alias(leaf[-1], tensors[place]))
                tensors[place] = leaf[-1];
        return py::tuple(tensors);
    }

  private:
    /* A checkpoint's hooks may have unpacked its own inputs in their place. */
    static bool is_alias(const at::Tensor &leaf, py::handle given) {
        const at::Tensor &other = THPVariable_Unpack(given.ptr());
        return has_own_data(leaf) && has_own_data(other) && other.is_leaf() && leaf.is_set_to(other);
    }

    static inline thread_local std::vector<at::Tensor> *unpacked;
    const std::shared_ptr<Member> member;
    const bool is_leaf;
    const at::Tensor tensor; /* with its grad_fn, a result would keep its own node alive */
    const int64_t version;
};

#endif
