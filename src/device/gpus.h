/* The table of GPUs (data/gpus.tsv), and the hardware that a plan is made for. */
#ifndef SM_DEVICE_GPUS_H
#define SM_DEVICE_GPUS_H

#include "base/error.h"

enum { SM_MAX_DEVICES = 256 };

typedef enum sm_vendor { SM_NVIDIA, SM_AMD } sm_vendor;

typedef struct sm_gpu {
    char name[96]; /* "A100 80GB" */
    sm_vendor vendor;
    uint64_t total_bytes;     /* as CUDA reports it */
    uint64_t smi_bytes;       /* as nvidia-smi reports it, which includes what the driver keeps */
    uint64_t used_bytes;      /* held by other processes */
    uint32_t capability;      /* CUDA compute capability times ten: 80, 89, 90, 100; AMD has its nearest peer's */
    uint32_t multiprocessors; /* the context and kernel workspaces grow with these */
    bool consumer;            /* not a data-centre card */
} sm_gpu;

/* The threads that a GPU can hold at once. A CUDA context reserves a stack for each. */
uint64_t sm_gpu_resident_threads(const sm_gpu *gpu);

typedef struct sm_hardware {
    const sm_gpu *gpus;
    size_t count;        /* 0 for the CPU */
    bool open_ended;     /* one kind was named with no count, so the engine has as many as its flags ask for */
    uint64_t host_bytes; /* the RAM that may be used; 0 when it is not bounded */
} sm_hardware;

/* The GPU of a rank. Check first that the hardware has that many. */
static inline const sm_gpu *sm_hardware_gpu(const sm_hardware *hardware, size_t rank)
{
    return &hardware->gpus[rank < hardware->count ? rank : 0];
}

/* Reads the next row of the table; `*cursor` starts as NULL. */
bool sm_gpu_next(const char **cursor, sm_gpu *gpu);

/* Forgives case, spacing and vendor words. An unknown name fails with the nearest one as a suggestion. */
sm_status sm_gpu_find(const char *name, sm_gpu *gpu, sm_error *error);

void sm_gpu_resize(sm_gpu *gpu, uint64_t total_bytes);

/* A card that is known only by its memory: the rest, the name too, is that of the table's nearest in size. */
void sm_gpu_from_memory(uint64_t total_bytes, sm_gpu *gpu);

#endif
