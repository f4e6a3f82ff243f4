/* The package builds without PyTorch's headers, so this goes by the symbols that PyTorch exports and by the
 * rules of the C++ ABI. A mangled name vouches for a function's parameters; nothing is assumed of any
 * object's fields but that the first points into its table of virtual functions. */
#include "allocator_torch.h"

#include <cxxabi.h>
#include <link.h>

#include <algorithm>
#include <memory>
#include <stdexcept>

namespace {

const char *const C10 = "libc10_cuda.so";
const char *const TORCH = "libtorch_cuda.so";

constexpr size_t TABLE_HEADER = 2; /* words before a table's first function: an offset, and the type */

void **&functions_of(void *object) {
    return *static_cast<void ***>(object);
}

size_t symbol_bytes(const void *address) {
    Dl_info library;
    void *entry = nullptr;
    return dladdr1(address, &library, &entry, RTLD_DL_SYMENT) && entry
               ? static_cast<ElfW(Sym) *>(entry)->st_size
               : 0;
}

} // namespace

/* The class adds nothing to c10::Error but a table of its own. */
void torch_throw_out_of_memory(const std::string &message) {
    using Constructor =
        void(void *self, std::string message, std::shared_ptr<void> trace, const void *caller);
    constexpr size_t ROOM = 4096; /* for an object of 128 bytes, as of PyTorch 2.11 */
    static auto *const table = loaded_symbol<void *>(C10, "_ZTVN3c1016OutOfMemoryErrorE");
    static auto *const construct =
        loaded_symbol<Constructor>(C10, "_ZN3c105ErrorC1ENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
                                        "St10shared_ptrIKNS_9LazyValueIS6_EEEPKv");
    if (!table || !construct)
        throw std::runtime_error(message);
    void *error = abi::__cxa_allocate_exception(ROOM);
    construct(error, message, nullptr, nullptr);
    functions_of(error) = table + TABLE_HEADER;
    abi::__cxa_throw(error, static_cast<std::type_info *>(table[TABLE_HEADER - 1]),
                     [](void *thrown) { static_cast<std::exception *>(thrown)->~exception(); });
}

/* It overrides the method as a subclass would: the object gets a copy of its table, with one entry changed.
 */
void torch_answer_cache_info(CacheInfo *answer) {
    static void *own_table[256];
    auto *current = loaded_symbol<void *>(C10, "_ZN3c104cuda20CUDACachingAllocator9allocatorE");
    auto *table =
        loaded_symbol<void *>(TORCH, "_ZTVN5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocatorE");
    auto *refusal = loaded_symbol<void>(
        TORCH, "_ZN5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator9cacheInfoEaPm");
    size_t words = table ? symbol_bytes(static_cast<void *>(table)) / sizeof *table : 0;
    if (!current || !refusal || words == 0 || words > std::size(own_table) ||
        functions_of(*current) != table + TABLE_HEADER)
        return;
    std::replace_copy(table, table + words, own_table, refusal, reinterpret_cast<void *>(answer));
    functions_of(*current) = own_table + TABLE_HEADER;
}
