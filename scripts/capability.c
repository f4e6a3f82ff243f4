/* Prints the compute capability of GPU 0, such as 90, or nothing if CUDA's driver finds no GPU. */
#include <dlfcn.h>
#include <stdio.h>

#define FIND(pointer, name) ((pointer) = __extension__(__typeof__(pointer)) dlsym(driver, name))

enum { CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76 }; /* of CUdevice_attribute */

int main(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    int (*init)(unsigned flags);
    int (*get_device)(int *device, int ordinal);
    int (*get_attribute)(int *value, int attribute, int device);
    if (!driver || !FIND(init, "cuInit") || !FIND(get_device, "cuDeviceGet") ||
        !FIND(get_attribute, "cuDeviceGetAttribute"))
        return 0;

    int device = 0;
    int major = 0;
    int minor = 0;
    if (init(0) == 0 && get_device(&device, 0) == 0 && get_attribute(&major, CAPABILITY_MAJOR, device) == 0 &&
        get_attribute(&minor, CAPABILITY_MINOR, device) == 0)
        printf("%d\n", 10 * major + minor);
    return 0;
}
