/* xmem info: the devices, and how fast data reaches them. */
#include <math.h>
#include <xmem.h>

#include "command.h"
#include "units.h"

enum { COPY_BYTES = 256 << 20, COPIES = 5 };

static const char help[] =
    "usage: xmem info\n"
    "\n"
    "Lists the host and the GPUs with their memory, and measures copies between them.\n";

/* Prints the speed of the fastest of a few copies, each timed until the device is idle. */
static XStatus print_speed(const char *route, XTensor *to, XTensor *from, int dev_id) {
    double least = INFINITY;
    XStatus status = xm_sync(dev_id);
    for (int copy = 0; copy < COPIES && status == XM_OK; copy++) {
        double start = seconds_now();
        status = xm_copy_many(&to, &from, 1);
        if (status == XM_OK)
            status = xm_sync(dev_id);
        least = fmin(least, seconds_now() - start);
    }
    if (status == XM_OK)
        printf("  %-24s%6.1f GB/s\n", route, COPY_BYTES / least / 1e9);
    return status;
}

/* Measures copies between a kind of host memory and the device; `down` may be NULL. */
static XStatus print_route(int dev_id, XMemKind kind, const char *up, const char *down) {
    XMem *pool = xm_pool_new(XM_CPU, XM_POOL_OPTIONS(.kind = kind));
    if (!pool)
        return xm_last_status();
    XScope scope = xm_scope_begin();
    XTensor *near = xm_zeros(pool, XM_U8, XM_SHAPE(COPY_BYTES));
    XTensor *far = xm_zeros(xm_pool(dev_id), XM_U8, XM_SHAPE(COPY_BYTES));
    XStatus status = print_speed(up, far, near, dev_id);
    if (status == XM_OK && down)
        status = print_speed(down, near, far, dev_id);
    xm_scope_end(scope);
    XStatus freed = xm_pool_free(pool);
    return status == XM_OK ? freed : status;
}

static Outcome outcome_of(XStatus status) {
    return status == XM_OK ? DONE : complain(FAILED, "%s", xm_last_error());
}

/* A route that fails does not hide the others. */
static Outcome print_device(int dev_id) {
    XDeviceInfo info;
    if (outcome_of(xm_device_info(dev_id, &info)) != DONE)
        return FAILED;
    if (dev_id == XM_CPU)
        printf("cpu: %s\n", info.name);
    else
        printf("\ngpu %d: %s\n", dev_id, info.name);
    printf("  %s of memory, %s free\n", size_label(info.total_bytes).text, size_label(info.free_bytes).text);

    if (dev_id == XM_CPU)
        return outcome_of(print_route(dev_id, XM_PLAIN, "host to host", NULL));
    Outcome pinned = outcome_of(print_route(dev_id, XM_PINNED, "pinned host to GPU", "GPU to pinned host"));
    Outcome plain = outcome_of(print_route(dev_id, XM_PLAIN, "pageable host to GPU", "GPU to pageable host"));
    return pinned == DONE ? plain : pinned;
}

static Outcome run(int argc, char **argv) {
    if (argc > 1)
        return complain(REFUSED, "info takes no arguments, not \"%s\"", argv[1]);
    Outcome outcome = DONE;
    for (int dev_id = XM_CPU; dev_id < xm_gpu_count(); dev_id++)
        if (print_device(dev_id) != DONE)
            outcome = FAILED;
    if (xm_gpu_count() == 0)
        puts("\nNo GPU: there is no device, no driver, or no CUDA in this build.");
    return outcome;
}

const Command info_command = {"info", "lists the devices, and measures the bus", help, run};
