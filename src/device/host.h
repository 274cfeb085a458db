#ifndef SM_DEVICE_HOST_H
#define SM_DEVICE_HOST_H

#include <stdint.h>

/* This machine's RAM, or its container's limit where that is lower. */
uint64_t sm_host_memory_bytes(void);

#endif
