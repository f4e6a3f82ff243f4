/* One kernel for all of PyTorch's operators, just above the devices' own: it holds the members among the
 * operands while the operator runs. */
#ifndef XMEM_PYTHON_OFFLOAD_OPERATORS_H
#define XMEM_PYTHON_OFFLOAD_OPERATORS_H

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include <string_view>

#include "operands.h"

class Call {
  public:
    Call(const c10::OperatorHandle &called, c10::DispatchKeySet below, torch::jit::Stack *on)
        : op(called), keys(below), stack(on) {}

    void run() {
        if (!Members::all().is_empty())
            find_operands();
        if (operands.empty())
            return pass_on();
        if (const size_t count = list_length(); count > 1 && slice_length(0) < count && are_lists_uniform())
            run_in_slices();
        else
            run_holding();
    }

    /* For `zeros_like` and its kin, which need no data. Of a weight, they make an optimizer's state. */
    void run_like() {
        const std::shared_ptr<Member> model =
            !Holding::is_any() && !is_computing() ? member_in(arguments()[0]) : nullptr;
        pass_on();
        if (model && model->is_kept)
            keep_result(model->pool, stack->back().toTensor());
    }

  private:
    /* Without keys, it is a composite. */
    void pass_on() const {
        if (keys.empty())
            op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
        else
            op.redispatchBoxed(keys, stack);
    }

    const std::string &name() const {
        return op.schema().name();
    }

    c10::ArrayRef<c10::IValue> arguments() const {
        return torch::jit::last(*stack, op.schema().arguments().size());
    }

    /* ---- operands ---- */

    /* Some of PyTorch's own schemas keep a write quiet, and any extension's may. */
    bool writes(const c10::Argument &argument) const {
        static constexpr std::string_view QUIET[] = {"running_mean", "running_var", "noise", "reserve",
                                                     "workspace"};
        const c10::AliasInfo *alias = argument.alias_info();
        return (alias && alias->isWrite()) || !name().starts_with("aten::") ||
               std::find(std::begin(QUIET), std::end(QUIET), argument.name()) != std::end(QUIET);
    }

    static std::shared_ptr<Member> member_in(const c10::IValue &value) {
        return value.isTensor() ? member_of(value.toTensor()) : nullptr;
    }

    void find_in(const c10::IValue &value, const c10::Argument &argument) { // NOLINT(misc-no-recursion)
        if (value.isList()) {
            for (const c10::IValue &element : value.toListRef())
                find_in(element, argument);
        } else if (value.isTensor() && add_operand(operands, value.toTensor(), false)) {
            operands.back().writes = writes(argument);
        }
    }

    void find_operands() {
        const c10::ArrayRef<c10::IValue> given = arguments();
        for (size_t i = 0; i < given.size(); i++)
            find_in(given[i], op.schema().arguments()[i]);
    }

    void run_holding() {
        const Holding holding(operands, name().c_str());
        pass_on();
        await_collective();
    }

    /* A collective goes on after its operator has returned. */
    void await_collective() const {
        if (!name().starts_with("c10d::") || op.schema().returns().empty() || !stack->back().isCustomClass())
            return;
        if (const auto started = stack->back().toCustomClass<c10d::Work>())
            started->wait();
    }

    /* ---- operators on lists, whose elements have nothing to do with each other ---- */

    size_t list_length() const {
        static constexpr std::string_view ON_LISTS[] = {"aten::_foreach_", "aten::_fused_ada",
                                                        "aten::_fused_sgd", "aten::_amp_foreach_"};
        const auto is_it = [this](std::string_view prefix) { return name().starts_with(prefix); };
        if (!std::any_of(std::begin(ON_LISTS), std::end(ON_LISTS), is_it))
            return 0;
        const auto is_list = [](const c10::IValue &value) { return value.isList(); };
        return std::find_if(arguments().begin(), arguments().end(), is_list)->toListRef().size();
    }

    /* Otherwise PyTorch takes another way through the whole list, with other bits, than through a slice. */
    bool are_lists_uniform() const {
        return std::all_of(arguments().begin(), arguments().end(), [](const c10::IValue &value) {
            const c10::ArrayRef<c10::IValue> list =
                value.isTensorList() ? value.toListRef() : c10::ArrayRef<c10::IValue>();
            return std::all_of(list.begin(), list.end(), [list](const c10::IValue &element) {
                const at::Tensor &tensor = element.toTensor();
                return tensor.layout() == c10::kStrided && tensor.is_non_overlapping_and_dense() &&
                       tensor.dtype() == list.front().toTensor().dtype();
            });
        });
    }

    /* How many elements from this one on leave room for the copies of those before and after. */
    size_t slice_length(size_t first) const {
        const size_t count = list_length();
        size_t end = first;
        for (size_t bytes = 0; end < count && bytes <= operands.front().member->pool->limit / 8; end++)
            for (const c10::IValue &value : arguments())
                if (value.isList() && value.toListRef().size() == count)
                    if (const std::shared_ptr<Member> member = member_in(value.toListRef()[end]))
                        bytes += member->bytes;
        return end - first;
    }

    torch::jit::Stack slice_of_arguments(size_t first, size_t length) const {
        torch::jit::Stack part(arguments().begin(), arguments().end());
        for (size_t i = 0; i < part.size(); i++) {
            if (part[i].isTensor() && op.schema().arguments()[i].name() == "scalars") {
                part[i] =
                    part[i].toTensor().narrow(0, static_cast<int64_t>(first), static_cast<int64_t>(length));
            } else if (part[i].isList() && part[i].toListRef().size() == list_length()) {
                c10::impl::GenericList list(part[i].toList().elementType());
                for (const c10::IValue &element : part[i].toListRef().slice(first, length))
                    list.push_back(element);
                part[i] = list;
            }
        }
        return part;
    }

    void run_in_slices() {
        torch::jit::Stack results;
        for (size_t first = 0, length = 0; first < list_length(); first += length) {
            torch::jit::Stack part = slice_of_arguments(first, length = slice_length(first));
            Call slice(op, keys, &part);
            slice.find_operands();
            slice.run_holding();
            for (size_t i = 0; i < results.size(); i++)
                if (results[i].isList())
                    results[i].toList().append(part[i].toList());
            if (first == 0)
                results = std::move(part);
        }
        torch::jit::drop(*stack, arguments().size());
        stack->insert(stack->end(), results.begin(), results.end());
    }

    const c10::OperatorHandle &op;
    const c10::DispatchKeySet keys;
    torch::jit::Stack *const stack;
    Operands operands;
};

#endif
