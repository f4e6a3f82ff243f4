#include "xmem/version.h"

#define DOTTED(major, minor, patch) #major "." #minor "." #patch
#define EXPANDED_AND_DOTTED(...) DOTTED(__VA_ARGS__)

const char *xm_version(void) {
    return EXPANDED_AND_DOTTED(XM_VERSION_MAJOR, XM_VERSION_MINOR, XM_VERSION_PATCH);
}
