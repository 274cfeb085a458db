/* Preloaded into llama.cpp, this makes software Vulkan devices stand in for GPUs of chosen sizes. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

void *ggml_backend_blas_reg(void);
void ggml_backend_dev_memory(void *device, size_t *free_bytes, size_t *total_bytes);
const char *ggml_backend_dev_name(void *device) __attribute__((weak));

/* Hides the BLAS back end of conda-forge's CPU build. GPU builds have none, and where there is one it keeps a GPU from
 * taking over the host's large batches and turns pipelining off. */
void *ggml_backend_blas_reg(void)
{
    return NULL;
}

/* DEVICE_MIB lists the host's memory, then each GPU's. */
void ggml_backend_dev_memory(void *device, size_t *free_bytes, size_t *total_bytes)
{
    const char *name = ggml_backend_dev_name(device);
    char last = name[strlen(name) - 1];
    char *list = getenv("DEVICE_MIB");
    size_t mib = 0;
    for (int left = isdigit((unsigned char)last) ? last - '0' + 2 : 1; list && left; left--)
        mib = strtoul(list, &list, 10);
    *free_bytes = *total_bytes = mib << 20;
}
