/* The calls of offloaded modules. They have no Python frames, which a compiler would trace and Ctrl-C cut. */
#ifndef XMEM_PYTHON_OFFLOAD_CALLS_H
#define XMEM_PYTHON_OFFLOAD_CALLS_H

#include <ATen/SavedTensorHooks.h>

#include "saving.h"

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
inline void begin_outermost_call(py::handle hooks, std::optional<Finally> &finally) {
    if (!c10::GradMode::is_enabled()) {
        const py::module_ torch = py::module_::import("torch._C");
        const py::object set_cache = torch.attr("set_autocast_cache_enabled");
        finally.emplace(set_cache, py::make_tuple(torch.attr("is_autocast_cache_enabled")()));
        set_cache(false);
    } else if (at::SavedTensorDefaultHooks::is_enabled() && !at::SavedTensorDefaultHooks::get_hooks()) {
        const py::object autograd = py::module_::import("torch._C").attr("_autograd");
        autograd.attr("_push_saved_tensors_default_hooks")(*hooks);
        finally.emplace(autograd.attr("_pop_saved_tensors_default_hooks"));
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

inline PyObject *call_module(PyObject * /* module */, PyObject *const *given, Py_ssize_t count,
                             PyObject *keywords) {
    HANDLE_TH_ERRORS
    enum { ON_CALL, HOOKS, MODULE, FORMER, OWN_ARGUMENTS };
    static PyObject *const CALL = PyUnicode_InternFromString("_call_impl");
    static thread_local PyObject *entered; /* the hooks of the innermost model that is being called */
    TORCH_CHECK_TYPE(count >= OWN_ARGUMENTS, "call_module lacks arguments");
    const py::object module = py::handle(given[MODULE])();
    PyObject *const *rest = given + OWN_ARGUMENTS;
    const auto positional = static_cast<size_t>(count - OWN_ARGUMENTS);
    std::optional<Finally> finally;
    std::optional<Inputs> inputs;
    if (given[HOOKS] != entered) {
        if (torch::autograd::get_current_graph_task_id() < 0)
            py::handle{given[ON_CALL]}(module);
        inputs.emplace(std::span(rest, positional + (keywords ? py::len(keywords) : 0)));
        begin_outermost_call(given[HOOKS], finally);
    }
    const py::object inner =
        given[FORMER] == Py_None ? module.attr(CALL) : py::reinterpret_borrow<py::object>(given[FORMER]);
    const Depth depth;
    PyObject *const outer = std::exchange(entered, given[HOOKS]);
    PyObject *result = PyObject_Vectorcall(inner.ptr(), rest, positional, keywords);
    entered = outer;
    return result;
    END_HANDLE_TH_ERRORS
}

#endif
