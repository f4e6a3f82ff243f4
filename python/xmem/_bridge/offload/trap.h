/* A trap on a storage: PyTorch calls it before anything takes the storage's address for writing, which
 * `data_ptr()`, `numpy()` and compiled kernels all do. Reading needs none, as the address is always valid. */
#ifndef XMEM_PYTHON_OFFLOAD_TRAP_H
#define XMEM_PYTHON_OFFLOAD_TRAP_H

#include <c10/core/StorageImpl.h>

#include <mutex>
#include <vector>

inline void own_nothing(void * /* context */) {}

/* The context differs from the address, or PyTorch would take the memory for its own to share. */
inline c10::DataPtr borrowed(void *address, c10::Device device) {
    static char context;
    return {address, &context, own_nothing, device};
}

/* Gives the storage an address that may be written, and no trap. It may throw. */
inline void spring_trap(c10::StorageImpl *storage);

#if __has_include(<c10/core/StorageMaterializer.h>)

class Trap {
  public:
    explicit Trap(c10::StorageImpl *on) : storage(on) {}

    void point(void *address, bool armed) const {
        storage->set_data_ptr_noswap(borrowed(address, storage->device()));
        if (armed)
            storage->set_materializer(spring_trap);
    }

    /* False once PyTorch has given the storage other memory. */
    bool is_in_place() const {
        return storage->data_ptr().get_deleter() == own_nothing;
    }

    /* The storage keeps whatever memory it has. */
    void remove() const {
        if (is_in_place())
            storage->clear_materializer();
    }

    static bool may_be_on(c10::StorageImpl *other) {
        return other->_mutable_data_ptr_no_checks().get_deleter() == own_nothing;
    }

  private:
    c10::StorageImpl *storage;
};

#else

/* Older releases have one such call: a storage that is shared copy-on-write asks its allocator for a copy. */
class Trap {
  public:
    explicit Trap(c10::StorageImpl *on) : storage(on), usual(on->allocator()), copier(Copier::take(on)) {}
    Trap(const Trap &) = delete;
    Trap &operator=(const Trap &) = delete;
    ~Trap() {
        copier->give_back();
    }

    void point(void *address, bool armed) const {
        if (armed)
            sharers().increment_refcount();
        storage->set_data_ptr_noswap(
            armed ? c10::DataPtr(address, &sharers(), c10::impl::cow::cow_deleter, storage->device())
                  : borrowed(address, storage->device()));
        storage->set_allocator(armed ? copier : usual);
    }

    /* False once PyTorch has given the storage other memory. */
    bool is_in_place() const {
        return storage->data_ptr().get_deleter() == own_nothing || is_armed(storage);
    }

    /* The storage keeps whatever memory it has. */
    void remove() const {
        if (is_in_place())
            point(storage->data_ptr().get(), false);
        if (storage->allocator() == copier)
            storage->set_allocator(usual);
    }

    static bool may_be_on(c10::StorageImpl *other) {
        const c10::DeleterFnPtr deleter = other->_mutable_data_ptr_no_checks().get_deleter();
        return deleter == own_nothing || deleter == c10::impl::cow::cow_deleter;
    }

  private:
    /* All armed storages share it, and it has a reference of its own, so none of them is ever the last. */
    static c10::impl::cow::COWDeleterContext &sharers() {
        static auto *const context = new c10::impl::cow::COWDeleterContext({nullptr, own_nothing});
        return *context;
    }

    static bool is_armed(const c10::StorageImpl *storage) {
        return storage->data_ptr().get_context() == &sharers();
    }

    /* Other storages may inherit an allocator, so these are reused and never destroyed. */
    class Copier : public c10::Allocator {
      public:
        static Copier *take(c10::StorageImpl *storage) {
            const std::lock_guard<std::mutex> lock(mutex);
            Copier *copier = idle[storage->device().is_cuda()];
            if (copier)
                idle[storage->device().is_cuda()] = copier->next;
            else
                copier = new Copier;
            copier->storage = storage;
            copier->usual = storage->allocator();
            copier->is_cuda = storage->device().is_cuda();
            return copier;
        }

        void give_back() {
            const std::lock_guard<std::mutex> lock(mutex);
            storage = nullptr;
            next = std::exchange(idle[is_cuda], this);
        }

        c10::DataPtr allocate(size_t bytes) override {
            if (!storage || bytes != storage->nbytes())
                return usual->allocate(bytes);
            sharers().increment_refcount(); /* PyTorch has dropped the storage's, which it still has */
            spring_trap(storage);
            const c10::DataPtr &memory = storage->data_ptr();
            return borrowed(memory.get(), memory.device());
        }

        void copy_data(void * /* to */, const void * /* from */, size_t /* bytes */) const override {}

      private:
        static inline std::mutex mutex;
        static inline Copier *idle[2];
        Copier *next = nullptr;
        c10::StorageImpl *storage = nullptr;
        c10::Allocator *usual = nullptr;
        bool is_cuda = false;
    };

    c10::StorageImpl *storage;
    c10::Allocator *usual;
    Copier *copier;
};

#endif

#endif
