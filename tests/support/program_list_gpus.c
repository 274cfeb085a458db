/* Prints what src/device/nvml.c finds, a line for each GPU: name, total, used and board MiB, compute capability. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "device/nvml.h"

int main(void)
{
    sm_error error;
    sm_nvml *nvml = NULL;
    if (sm_nvml_open(getenv("CUDA_VISIBLE_DEVICES"), &nvml, &error) != SM_OK) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    for (size_t i = 0; i < sm_nvml_count(nvml); i++) {
        const sm_nvml_gpu *gpu = sm_nvml_gpu_at(nvml, i);
        printf("%s|%" PRIu64 "|%" PRIu64 "|%" PRIu64 "|%d.%d\n", gpu->name, gpu->total_bytes >> 20,
               gpu->used_bytes >> 20, gpu->board_bytes >> 20, gpu->compute_major, gpu->compute_minor);
    }
    sm_nvml_close(nvml);
    return 0;
}
