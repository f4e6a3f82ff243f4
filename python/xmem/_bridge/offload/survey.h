/* Finding a model's tensors, which is done before every pass and takes Python several times as long. All of
 * this needs the GIL. */
#ifndef XMEM_PYTHON_OFFLOAD_SURVEY_H
#define XMEM_PYTHON_OFFLOAD_SURVEY_H

#include <c10/util/flat_hash_map.h>
#include <torch/csrc/autograd/python_variable.h>

/* Those that are not None. A scripted module's tables are no dicts. */
inline void for_each_value(const py::object &table, const auto &visit) {
    const auto visit_unless_none = [&visit](py::handle value) {
        if (!value.is_none())
            visit(value);
    };
    if (PyDict_CheckExact(table.ptr())) {
        for (const auto [key, value] : py::reinterpret_borrow<py::dict>(table))
            visit_unless_none(value);
    } else {
        for (const py::handle value : table.attr("values")())
            visit_unless_none(value);
    }
}

inline py::tuple contents_of(const py::iterable &roots) {
    static PyObject *const CHILDREN = PyUnicode_InternFromString("_modules");
    static PyObject *const PARAMETERS = PyUnicode_InternFromString("_parameters");
    static PyObject *const BUFFERS = PyUnicode_InternFromString("_buffers");
    py::list modules;
    py::list parameters;
    py::list buffers;
    ska::flat_hash_set<PyObject *> seen;
    const auto add_module = [&](py::handle module) {
        if (seen.insert(module.ptr()).second)
            modules.append(module);
    };
    for (const py::handle root : roots)
        add_module(root);
    for (size_t place = 0; place < modules.size(); place++) {
        const py::object module = modules[place];
        for_each_value(py::getattr(module, CHILDREN), add_module);
        for_each_value(py::getattr(module, PARAMETERS), [&](py::handle value) { parameters.append(value); });
        for_each_value(py::getattr(module, BUFFERS), [&](py::handle value) { buffers.append(value); });
    }
    return py::make_tuple(modules, parameters, buffers);
}

/* Unlike `isinstance`, it believes no proxy, and runs no Python. */
inline bool is_tensor(py::handle object) {
    return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject *>(THPVariableClass));
}

inline py::list gradients_of(const py::iterable &parameters) {
    py::list gradients;
    for (const py::handle parameter : parameters)
        if (is_tensor(parameter))
            if (const at::Tensor &tensor = THPVariable_Unpack(parameter.ptr());
                tensor.is_leaf() && tensor.grad().defined())
                gradients.append(tensor.grad());
    return gradients;
}

inline py::list tensors_in(const py::iterable &states) {
    py::list tensors;
    const auto add = [&tensors](py::handle value) {
        if (is_tensor(value))
            tensors.append(value);
    };
    for (const py::handle state : states) {
        if (!PyDict_Check(state.ptr()))
            continue;
        for (const auto [key, value] : py::reinterpret_borrow<py::dict>(state)) {
            if (PyUnicode_Check(key.ptr()) && PyUnicode_CompareWithASCIIString(key.ptr(), "step") == 0)
                continue;
            add(value);
            if (PyList_Check(value.ptr()) || PyTuple_Check(value.ptr()))
                for (const py::handle item : value)
                    add(item);
        }
    }
    return tensors;
}

#endif
