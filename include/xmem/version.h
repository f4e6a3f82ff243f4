/* The version of these headers, and of the library. */
#ifndef XMEM_VERSION_H
#define XMEM_VERSION_H

#ifdef __cplusplus
extern "C" {
#endif

#define XM_VERSION_MAJOR 0
#define XM_VERSION_MINOR 1
#define XM_VERSION_PATCH 0

/* That of the library that is running, such as "0.1.0". A shared one may be later than the headers. */
const char *xm_version(void);

#ifdef __cplusplus
}
#endif

#endif
