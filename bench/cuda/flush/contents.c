#include "contents.h"

#include <stdlib.h>

#include "common/fail.h"
#include "common/pattern.h"
#include "cuda/gpu.h"

static void *gpu_pattern; /* long enough to give any list any version, by one copy within the GPU */
static void *readback;    /* pinned, and as long */

void contents_start(size_t largest_span) {
    Entry entry;
    List whole =
        list_as_one_block(&(List){.bytes = largest_span + PATTERN_VERSIONS * sizeof(uint64_t)}, &entry);
    CUDA(cudaMalloc(&gpu_pattern, whole.bytes));
    CUDA(cudaMallocHost(&readback, whole.bytes));
    pattern_write(&whole, &readback, 0);
    CUDA(cudaMemcpy(gpu_pattern, readback, whole.bytes, cudaMemcpyHostToDevice));
}

void contents_stop(void) {
    CUDA(cudaFree(gpu_pattern));
    CUDA(cudaFreeHost(readback));
}

void contents_write_block(const List *list, void *block, size_t version) {
    CUDA(cudaMemcpy(block, (uint64_t *)gpu_pattern + version, list->span, cudaMemcpyDeviceToDevice));
    gpu_wait();
}

void contents_check_block(const List *list, const void *block, size_t version, const char *mover) {
    CUDA(cudaMemcpy(readback, block, list->span, cudaMemcpyDeviceToHost));
    void **addresses = new_array(list->count, sizeof *addresses);
    for (size_t i = 0; i < list->count; i++)
        addresses[i] = (char *)readback + list->entries[i].offset;
    pattern_check(list, addresses, version, mover);
    free(addresses);
}

/* Locks the tensors, and returns the start of the block that holds them. */
static void *lock_block(Tensors *tensors, XAccess access) {
    tensors_lock(tensors, access);
    const List *list = tensors->list;
    char *block = tensors->addresses[0];
    for (size_t i = 0; i < list->count; i++)
        if (tensors->addresses[i] != block + list->entries[i].offset)
            fail("%s: tensor %zu is not in its place in the packed block", list->name, i + 1);
    return block;
}

void contents_write(Tensors *tensors) {
    if (xm_dev_id(tensors->handles[0]) == XM_CPU) {
        tensors_write(tensors);
        return;
    }
    tensors->version = pattern_next_version();
    contents_write_block(tensors->list, lock_block(tensors, XM_WRITE), tensors->version);
    tensors_unlock(tensors);
}

void contents_check(Tensors *tensors, size_t version, const char *mover) {
    if (xm_dev_id(tensors->handles[0]) == XM_CPU) {
        tensors_check(tensors, version, mover);
        return;
    }
    contents_check_block(tensors->list, lock_block(tensors, XM_READ), version, mover);
    tensors_unlock(tensors);
}
