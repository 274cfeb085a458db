#ifndef SM_DEVICE_HOST_H
#define SM_DEVICE_HOST_H

#include <stdbool.h>
#include <stdint.h>

/* This machine's RAM, or its container's limit where that is lower. */
uint64_t sm_host_memory_bytes(void);

/* Whether oneDNN has a bfloat16 product for this CPU, which on x86 takes AVX-512. */
bool sm_host_multiplies_bfloat16(void);

#endif
