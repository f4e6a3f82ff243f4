/* The endings of files' names, by which other programs choose their reader. */
#include <strings.h>

#include "io/formats.h"
#include "io/message.h"

static const char *const endings[][2] = {
    {SAFETENSORS_ENDING, "safetensors"},
    {NPY_ENDING, "npy"},
    {".npz", "NumPy's zip archive"},
    {".pt", "PyTorch's pickle"},
    {".pth", "PyTorch's pickle"},
    {".ckpt", "PyTorch's pickle"},
    {".bin", "PyTorch's pickle or raw data"},
    {".pkl", "a pickle"},
    {".pickle", "a pickle"},
    {".gguf", "GGUF"},
    {".h5", "HDF5"},
    {".hdf5", "HDF5"},
    {".keras", "Keras's archive"},
    {".msgpack", "MessagePack"},
    {".onnx", "ONNX"},
    {".mat", "MATLAB's format"},
    {".json", "JSON"},
    {".zip", "a zip archive"},
    {".tar", "a tar archive"},
    {".gz", "gzip"},
};

XStatus check_ending(const char *path, const char *own) {
    const char *ending = path ? strrchr(path, '.') : NULL;
    for (size_t i = 0; ending && i < COUNT_OF(endings); i++)
        if (strcasecmp(ending, endings[i][0]) == 0 && strcasecmp(ending, own) != 0)
            return in_file(
                path,
                fail(XM_ERR_ARGUMENT,
                     "%s stands for %s, but this would be %s: xmem saves named tensors as " SAFETENSORS_ENDING
                     ", and one array as " NPY_ENDING,
                     ending, endings[i][1], own + 1));
    return XM_OK;
}
