/* What an allocator needs of PyTorch beyond the hooks that its Python offers. */
#ifndef XMEM_PYTHON_ALLOCATOR_TORCH_H
#define XMEM_PYTHON_ALLOCATOR_TORCH_H

#include <dlfcn.h>

#include <cstdint>
#include <string>

/* A symbol of a library that the process has loaded, or NULL. */
template <typename Type> Type *loaded_symbol(const char *library, const char *name) {
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    return handle ? reinterpret_cast<Type *>(dlsym(handle, name)) : nullptr;
}

/* Throws c10::OutOfMemoryError, which Python sees as torch.OutOfMemoryError and which makes cuDNN's callers
 * try a smaller workspace. Under a PyTorch that it does not know, it throws std::runtime_error. */
[[noreturn]] void torch_throw_out_of_memory(const std::string &message);

/* With torch.backends.cudnn.benchmark, PyTorch asks its allocator for the largest block that can be had, and
 * the pluggable one only throws. This has `answer` called instead, if the current allocator is that one. */
using CacheInfo = void(void *allocator, int8_t device, size_t *largest);
void torch_answer_cache_info(CacheInfo *answer);

#endif
