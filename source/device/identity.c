#include "device/identity.h"

#include <stdio.h>

#include "base/error.h"

DeviceName device_name(const Device *device) {
    DeviceName name = {"cpu"};
    if (!device_is_host(device))
        (void)snprintf(name.text, sizeof name.text, "gpu %d", device->id);
    return name;
}

static bool gpus_lost;

void devices_lose_gpus(void) {
    gpus_lost = true;
}

bool devices_have_lost_gpus(void) {
    return gpus_lost;
}

XStatus device_check_usable(const Device *device) {
    if (gpus_lost && !device_is_host(device))
        return fail(XM_ERR_DEVICE, "%s cannot be used in a forked child", device_name(device).text);
    return XM_OK;
}
