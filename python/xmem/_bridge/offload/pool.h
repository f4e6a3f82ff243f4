/* The pool of one offloaded model. Its blocks are PyTorch's, so a tensor joins it without a copy, and the
 * room that an eviction makes serves temporaries as well. */
#ifndef XMEM_PYTHON_OFFLOAD_POOL_H
#define XMEM_PYTHON_OFFLOAD_POOL_H

#include <c10/core/DeviceGuard.h>
#include <c10/util/flat_hash_map.h>
#include <torch/csrc/Exceptions.h>

#include <atomic>
#include <mutex>
#include <string>

#include "../guests.h"
#include "../storage.h"

inline const CoreGuests *guests;

/* An empty value if the key is missing. */
template <typename Key, typename Value> Value take_from(ska::flat_hash_map<Key, Value> &map, Key key) {
    const auto entry = map.find(key);
    if (entry == map.end())
        return {};
    Value value = std::move(entry->second);
    map.erase(entry);
    return value;
}

class Blocks : public Placement {
  public:
    explicit Blocks(c10::Device on) : Placement{place, unplace, shut_down}, device(on) {}

    /* While it lasts, the thread's next request is answered with this block, whose memory is taken over. */
    struct Offer {
        Offer(void *at, c10::DataPtr &&owner) : block(at), memory(std::move(owner)) {
            offer = this;
        }
        Offer(const Offer &) = delete;
        Offer &operator=(const Offer &) = delete;
        ~Offer() {
            offer = nullptr;
        }

        void *block;
        c10::DataPtr memory; /* it is here again if the pool has refused */
    };

    c10::DataPtr withdraw(void *block) {
        const std::lock_guard<std::mutex> lock(mutex);
        return take_from(blocks, block);
    }

  private:
    c10::DataPtr new_block(size_t bytes) const {
        const c10::DeviceGuard guard(device);
        return allocator_of(device)->allocate(bytes);
    }

    static void *place(Placement *base, size_t bytes) noexcept try {
        auto *self = static_cast<Blocks *>(base);
        c10::DataPtr memory = offer ? std::move(offer->memory) : self->new_block(bytes);
        void *block = offer ? offer->block : memory.get();
        const std::lock_guard<std::mutex> lock(self->mutex);
        self->blocks.emplace(block, std::move(memory));
        return block;
    } catch (const std::exception &) {
        return nullptr;
    }

    /* Only the current stream has waited for the block's users, and PyTorch may know it by another. */
    static void unplace(Placement *base, void *block) noexcept try {
        auto *self = static_cast<Blocks *>(base);
        c10::DataPtr memory = self->withdraw(block);
        if (offer && offer->block == block) {
            offer->memory = std::move(memory);
        } else if (memory && self->device.is_cuda()) {
            const c10::impl::VirtualGuardImpl streams(c10::kCUDA);
            streams.recordDataPtrOnStream(memory, streams.getStream(self->device));
        }
    } catch (const std::exception &) { // NOLINT(bugprone-empty-catch): CUDA is gone, by a fork or the exit
    }

    static void shut_down(Placement *base) noexcept {
        delete static_cast<Blocks *>(base);
    }

    static inline thread_local Offer *offer;
    const c10::Device device;
    std::mutex mutex;
    ska::flat_hash_map<void *, c10::DataPtr> blocks;
};

/* A reference to one of the library's pools. */
struct LetGo {
    void operator()(SharedPool *pool) const {
        guests->let_go(pool);
    }
};
using PoolReference = std::unique_ptr<SharedPool, LetGo>;

inline PyObject *make_shortage; /* an exception, from a message and a device */

struct Pool {
    const c10::Device device;
    const PoolReference own;
    const PoolReference parking; /* host memory that the device can address */
    const bool addresses_homes;  /* and so is the pool that it spills to, which does not spill */
    const size_t ceiling; /* the user's limit. The one in force is lower while the device is short of room */
    Blocks *const blocks;
    std::atomic<size_t> limit;
    std::atomic<size_t> lent_bytes = 0;
    std::atomic<size_t> work = 0; /* the bytes touched outside it since it last heard */
    std::atomic<bool> is_closed = false;
    std::atomic<size_t> needed = 0; /* the lowest limit that would have done so far */

    TorchStream stream() const {
        return current_stream(id_of(device));
    }

    void set_limit(size_t bytes) {
        limit = guests->set_limit(own.get(), bytes, stream());
    }

    /* Says that so many bytes have to lie in it at once, beside what is lent. */
    void need(size_t bytes) {
        bytes += lent_bytes;
        for (size_t most = needed; most < bytes && !needed.compare_exchange_weak(most, bytes);) {
        }
        if (bytes > limit && limit < ceiling)
            set_limit(std::min(bytes, ceiling));
    }

    [[noreturn]] void raise_shortage(const std::string &message) const {
        const py::gil_scoped_acquire gil;
        const auto error = py::reinterpret_steal<py::object>(
            PyObject_CallFunction(make_shortage, "si", message.c_str(), id_of(device)));
        if (error)
            PyErr_SetObject(reinterpret_cast<PyObject *>(Py_TYPE(error.ptr())), error.ptr());
        raise_pending();
    }

    /* For a call of the library that has failed, while `who` needed so many bytes. */
    [[noreturn]] void raise_failure(const std::string &who, size_t bytes) const {
        if (!core->ran_out_of_memory()) {
            const py::gil_scoped_acquire gil;
            core->raise_last_error();
            raise_pending();
        }
        if (bytes + lent_bytes > ceiling)
            raise_too_small(who, bytes);
        raise_shortage(c10::str(who, " finds no room for its ", bytes, " bytes: ", core->last_error()));
    }

    [[noreturn]] void raise_too_small(const std::string &who, size_t bytes) const {
        const size_t lent = lent_bytes;
        raise_shortage(
            c10::str(who, " needs ", bytes + lent, " bytes of offloaded tensors at once",
                     lent > 0 ? c10::str(", with the ", lent, " that compiled or custom code holds") : "",
                     ", and the limit is ", ceiling));
    }

    /* The exception may have to reach another thread, as it does from a backward pass. */
    [[noreturn]] static void raise_pending() {
        python_error error;
        error.persist();
        throw std::move(error);
    }
};

#endif
