/* What a device is called, and how much memory it has. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/cgroup.h"
#include "base/error.h"
#include "base/size.h"
#include "device/device.h"

/* Finds the line "KEY: VALUE" in one of the kernel's tables. `value` stays as it is if there is none. */
static XStatus look_up(const char *path, const char *key, char *value, size_t size) {
    char line[256];
    FILE *file = fopen(path, "re");
    if (!file)
        return fail(XM_ERR_FILE, "%s: %s", path, strerror_r(errno, line, sizeof line));
    while (fgets(line, sizeof line, file)) {
        if (strncmp(line, key, strlen(key)) == 0) {
            const char *rest = line + strlen(key);
            rest += strspn(rest, " \t:");
            snprintf(value, size, "%.*s", (int)strcspn(rest, "\n"), rest);
            break;
        }
    }
    fclose(file);
    return XM_OK;
}

static XStatus look_up_bytes(const char *key, size_t *bytes) {
    char kibibytes[32] = "";
    TRY(look_up("/proc/meminfo", key, kibibytes, sizeof kibibytes));
    *bytes = strtoull(kibibytes, NULL, 10) * KIB;
    return kibibytes[0] ? XM_OK : fail(XM_ERR_FILE, "/proc/meminfo has no %s", key);
}

static XStatus describe_host(XDeviceInfo *info) {
    *info = (XDeviceInfo){.name = "unnamed CPU"};
    TRY(look_up("/proc/cpuinfo", "model name", info->name, sizeof info->name));
    TRY(look_up_bytes("MemTotal", &info->total_bytes));
    TRY(look_up_bytes("MemAvailable", &info->free_bytes));
    Cgroup group = cgroup_read();
    info->total_bytes = min_size(info->total_bytes, group.memory);
    info->free_bytes = min_size(info->free_bytes, group.free_memory);
    return XM_OK;
}

XStatus device_describe(const Device *device, XDeviceInfo *info) {
    if (!device_is_host(device) && !device->backend->describe)
        return fail(XM_ERR_UNSUPPORTED, "%s does not describe itself", device_name(device).text);
    XDeviceInfo found = {0};
    TRY(device_is_host(device) ? describe_host(&found) : device->backend->describe(device, &found));
    *info = found;
    return XM_OK;
}

static XStatus describe(int dev_id, XDeviceInfo *info) {
    const Device *device = device_find(dev_id);
    if (!device)
        return XM_ERR_DEVICE;
    return info ? device_describe(device, info)
                : fail(XM_ERR_ARGUMENT, "the place for the description is NULL");
}

XStatus xm_device_info(int dev_id, XDeviceInfo *info) {
    return REPORT(describe(dev_id, info));
}
