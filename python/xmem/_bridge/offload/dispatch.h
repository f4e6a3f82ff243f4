/* Which operators get a kernel of ours, and at which key. */
#ifndef XMEM_PYTHON_OFFLOAD_DISPATCH_H
#define XMEM_PYTHON_OFFLOAD_DISPATCH_H

#include "operators.h"
#include "unboxed.h"

class Interception {
  public:
    /* Registers the kernels, for good, with the operators that have been defined since the last call. */
    static void extend() {
        static auto *const interception = new Interception;
        if (!are_new.exchange(false))
            return;
        for (const c10::OperatorName &name : c10::Dispatcher::singleton().getAllOpNames())
            if (const std::optional<c10::OperatorHandle> op = c10::Dispatcher::singleton().findSchema(name))
                interception->intercept(*op);
    }

  private:
    using Key = c10::DispatchKey;
    using Kernel = void(const c10::OperatorHandle &, c10::DispatchKeySet, torch::jit::Stack *);

    struct Listener : c10::OpRegistrationListener {
        void onOperatorRegistered(const c10::OperatorHandle & /* op */) override {
            are_new = true;
        }
        void onOperatorDeregistered(const c10::OperatorHandle & /* op */) override {}
    };

    Interception() {
        registrations.push_back(
            c10::Dispatcher::singleton().addRegistrationListener(std::make_unique<Listener>()));
        using namespace at::_ops;
        add_unboxed<copy_, at::_ops::clone, cat, zero_, fill__Scalar, _local_scalar_dense, slice_backward,
                    add_Tensor, add__Tensor, sub_Tensor, mul_Tensor, mul_Scalar, mul__Tensor, div_Tensor,
                    div_Scalar, neg, pow_Tensor_Scalar, rsqrt, sum_dim_IntList, mean_dim, mm, addmm, bmm,
                    silu, silu_backward, gelu, gelu_backward, native_layer_norm,
                    native_layer_norm_backward>();
    }

    static void usual(const c10::OperatorHandle &op, c10::DispatchKeySet keys, torch::jit::Stack *stack) {
        Call(op, keys & BELOW, stack).run();
    }

    static void like(const c10::OperatorHandle &op, c10::DispatchKeySet keys, torch::jit::Stack *stack) {
        Call(op, keys & BELOW, stack).run_like();
    }

    static void composite(const c10::OperatorHandle &op, c10::DispatchKeySet /* keys */,
                          torch::jit::Stack *stack) {
        Call(op, {}, stack).run();
    }

    void add(const c10::OperatorHandle &op, Key key, c10::KernelFunction kernel) {
        if (!op.hasKernelForDispatchKey(key))
            registrations.push_back(c10::Dispatcher::singleton().registerImpl(
                op.operator_name(), key, std::move(kernel), std::nullopt, nullptr, "xmem.offload"));
    }

    template <Kernel *kernel> void add(const c10::OperatorHandle &op, Key key) {
        add(op, key, c10::KernelFunction::makeFromBoxedFunction<kernel>());
    }

    template <typename... Ops> void add_unboxed() {
        (add(c10::Dispatcher::singleton().findSchemaOrThrow(Ops::name, Ops::overload_name),
             Key::BackendSelect, c10::KernelFunction::makeFromUnboxedFunction(TORCH_FN(Unboxed<Ops>::run))),
         ...);
    }

    static bool has_any(const c10::OperatorHandle &op, std::initializer_list<Key> keys) {
        return std::any_of(keys.begin(), keys.end(),
                           [&op](Key key) { return op.hasKernelForDispatchKey(key); });
    }

    static bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
        return std::find(names.begin(), names.end(), name) != names.end();
    }

    static bool touches_data(const c10::OperatorHandle &op) {
        const auto is_view = [](const c10::Argument &result) {
            return result.alias_info() && !result.alias_info()->isWrite();
        };
        const auto has_tensors = [](const c10::Argument &argument) {
            return argument.type()->str().starts_with("Tensor");
        };
        const c10::FunctionSchema &schema = op.schema();
        const std::string_view name = schema.name();
        const bool takes_only_a_shape =
            (name.starts_with("aten::") && name.ends_with("_like")) || name.starts_with("aten::new_") ||
            is_among(name,
                     {"aten::_unsafe_view", "aten::record_stream", "aten::is_same_size", "aten::is_set_to"});
        return !takes_only_a_shape && !op.hasTag(at::Tag::inplace_view) &&
               std::any_of(schema.arguments().begin(), schema.arguments().end(), has_tensors) &&
               std::none_of(schema.returns().begin(), schema.returns().end(), is_view);
    }

    /* PyTorch's composites leave the data to other operators. An extension's may not, and runs in autograd's
     * place. */
    void intercept(const c10::OperatorHandle &op) {
        const std::string_view name = op.schema().name();
        if (is_among(name, {"aten::zeros_like", "aten::ones_like", "aten::full_like"}))
            add<like>(op, Key::BackendSelect);
        if (!touches_data(op))
            return;
        if (has_any(op, {Key::CPU, Key::CUDA, Key::CompositeExplicitAutograd,
                         Key::CompositeExplicitAutogradNonFunctional})) {
            add<usual>(op, Key::BackendSelect);
        } else if (has_any(op, {Key::CompositeImplicitAutograd}) && !name.starts_with("aten::") &&
                   !name.starts_with("prim")) {
            add<usual>(op, Key::BackendSelect);
            add<composite>(op, Key::AutogradCPU);
            add<composite>(op, Key::AutogradCUDA);
        }
    }

    static inline std::atomic<bool> are_new;
    std::vector<c10::RegistrationHandleRAII> registrations;
};

#endif
