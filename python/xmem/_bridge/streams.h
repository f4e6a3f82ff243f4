/* PyTorch's devices and streams in xmem's terms, without CUDA's headers. */
#ifndef XMEM_PYTHON_STREAMS_H
#define XMEM_PYTHON_STREAMS_H

#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>

#include "core.h"

inline c10::Device device_of(int dev_id) {
    return dev_id == HOST ? c10::Device(c10::kCPU)
                          : c10::Device(c10::kCUDA, static_cast<c10::DeviceIndex>(dev_id));
}

inline int id_of(c10::Device device) {
    return device.is_cpu() ? static_cast<int>(HOST) : device.index();
}

inline TorchStream current_stream(int dev_id) {
    TorchStream stream = {dev_id, nullptr};
#ifdef USE_CUDA
    TORCH_CHECK(dev_id == HOST || aoti_torch_get_current_cuda_stream(dev_id, &stream.handle) == 0,
                "xmem cannot get the current stream of cuda:", dev_id);
#endif
    return stream;
}

inline TorchStream handle_of(c10::Stream stream) {
    const c10::impl::VirtualGuardImpl streams(stream.device_type());
    const c10::Stream own = streams.exchangeStream(stream);
    const TorchStream handle = current_stream(stream.device_index());
    streams.exchangeStream(own);
    return handle;
}

#endif
