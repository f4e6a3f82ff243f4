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

inline PyObject *call_module(PyObject * /* module */, PyObject *arguments, PyObject *keywords) {
    HANDLE_TH_ERRORS
    enum { ON_CALL, HOOKS, MODULE, FORMER, OWN_ARGUMENTS };
    static thread_local PyObject *entered; /* the hooks of the innermost model that is being called */
    const auto given = py::reinterpret_borrow<py::tuple>(arguments);
    const py::object module = given[MODULE]();
    const py::object hooks = given[HOOKS];
    std::optional<Finally> finally;
    std::optional<Inputs> inputs;
    if (hooks.ptr() != entered) {
        if (torch::autograd::get_current_graph_task_id() < 0)
            given[ON_CALL](module);
        inputs.emplace(arguments, keywords);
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

#endif
