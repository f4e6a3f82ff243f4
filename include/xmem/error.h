/* Statuses and the message of a failure. */
#ifndef XMEM_ERROR_H
#define XMEM_ERROR_H

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    XM_OK = 0,
    XM_ERR_ARGUMENT,    /* a value that the call can never accept */
    XM_ERR_SHAPE,       /* shapes or byte counts that are invalid or do not fit each other */
    XM_ERR_NO_MEMORY,   /* a pool's limit, or the device's or the system's memory, is reached */
    XM_ERR_DEVICE,      /* no such device, or a fault on it */
    XM_ERR_IN_USE,      /* something is locked, or still alive */
    XM_ERR_FILE,        /* a file cannot be read or written, or is malformed */
    XM_ERR_NUMERIC,     /* the values admit no answer */
    XM_ERR_UNSUPPORTED, /* valid, but not for this dtype, layout or system */
    XM_ERR_STOPPED      /* by the caller's own callback */
} XStatus;

/* The calling thread's latest failure; a later success does not clear it. The text, good until the thread's
 * next failure, names the call, the cause and the figures. Before any failure: XM_OK and "". */
XStatus xm_last_status(void);
const char *xm_last_error(void);

/* The status as it is spelled above, such as "XM_ERR_SHAPE"; "unknown status" for any other value. */
const char *xm_status_name(XStatus status);

#ifdef __cplusplus
}
#endif

#endif
