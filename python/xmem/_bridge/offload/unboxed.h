/* The kernel of operators.h for the commonest operators, with their own signatures. Boxing their arguments
 * would cost more than all else that it does, and take the GIL for each tensor that Python refers to. */
#ifndef XMEM_PYTHON_OFFLOAD_UNBOXED_H
#define XMEM_PYTHON_OFFLOAD_UNBOXED_H

#include <ATen/Operators.h>

#include "operands.h"

/* Every call passes this key, on every thread, just before the device's own kernel. */
inline constexpr c10::DispatchKeySet BELOW{c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect};

/* For an operator that writes no tensors but those that it takes as `Tensor &`. */
template <typename Op, typename = typename Op::schema> class Unboxed;

template <typename Op, typename Result, typename... Parameters> class Unboxed<Op, Result(Parameters...)> {
  public:
    static Result run(c10::DispatchKeySet keys, Parameters... arguments) {
        Operands operands;
        (find_in<Parameters>(operands, arguments), ...);
        const Holding holding(operands, Op::name);
        return Op::redispatch(keys & BELOW, std::forward<Parameters>(arguments)...);
    }

  private:
    template <typename Parameter> static void find_in(Operands &operands, const auto &argument) {
        using Type = std::remove_cvref_t<Parameter>;
        if constexpr (std::is_same_v<Type, at::Tensor>) {
            add_operand(operands, argument, std::is_same_v<Parameter, at::Tensor &>);
        } else if constexpr (std::is_same_v<Type, std::optional<at::Tensor>>) {
            if (argument)
                add_operand(operands, *argument, false);
        } else if constexpr (std::is_same_v<Type, at::ITensorListRef>) {
            for (const at::Tensor &tensor : argument)
                add_operand(operands, tensor, false);
        } else {
            static_assert(!std::is_same_v<Type, at::TensorList> &&
                          !std::is_same_v<Type, c10::List<std::optional<at::Tensor>>>);
        }
    }
};

/* Casts of weights, by `model.half()` or for autocast's cache, would together be as large as the model. So
 * they join its pool. */
template <> class Unboxed<at::_ops::copy_> {
  public:
    static at::Tensor &run(c10::DispatchKeySet keys, at::Tensor &to, const at::Tensor &from,
                           bool non_blocking) {
        Operands operands;
        add_operand(operands, to, true);
        const bool joins = add_operand(operands, from, false) && operands.size() == 1 &&
                           operands.front().member->is_kept && is_lasting_cast(to, from);
        {
            const Holding holding(operands, at::_ops::copy_::name);
            at::_ops::copy_::redispatch(keys & BELOW, to, from, non_blocking);
        }
        if (joins)
            keep_result(operands.front().member->pool, to);
        return to;
    }

  private:
    static bool is_lasting_cast(const at::Tensor &to, const at::Tensor &from) {
        return !Holding::is_any() && to.dtype() != from.dtype() && to.has_storage() &&
               to.nbytes() == to.storage().nbytes() &&
               (!is_computing() || (from.requires_grad() && from.is_leaf()));
    }
};

#endif
