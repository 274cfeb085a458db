/* What one model needs for a stated workload, and whether the stated GPUs have it. */
#ifndef SM_INSPECT_ESTIMATE_H
#define SM_INSPECT_ESTIMATE_H

#include "inspect/cache.h"
#include "inspect/weights.h"

/* On one GPU. */
typedef struct sm_overhead {
    const char *engine; /* NULL when there is no estimate */
    uint64_t bytes;     /* the sum of the next six */
    uint64_t activations_bytes, encoder_bytes, graphs_bytes, runtime_bytes;
    uint64_t buffers_bytes; /* of the engine's cache beyond the workload's, and scratch */
    uint64_t loading_bytes; /* of the loaded weights beyond the stored */
    uint64_t loaded_weights_bytes;
    uint64_t sequences;
    char reference[200]; /* "vLLM 0.33.0 on the L4" */
} sm_overhead;

typedef struct sm_verdict {
    bool present, fits;
    uint64_t gpu_count;                    /* 0 when none was written */
    uint64_t usable_bytes, overhead_bytes; /* on each GPU */
    uint64_t required_bytes;               /* on all together */
    uint64_t needed_gpus;                  /* 0 when no number is enough */
    uint64_t longest_context;
} sm_verdict;

typedef struct sm_estimate {
    const sm_variant *variant;
    sm_reported_weights weights;
    sm_workload_cache cache;
    sm_workload_cache stored_cache; /* for hf-mem 0.5 */
    sm_overhead overhead;
    sm_verdict verdict;
    uint64_t total_bytes;
    uint64_t recommended_bytes; /* 0 without an overhead */
} sm_estimate;

sm_status sm_estimate_make(const sm_inspect_options *options, const sm_contents *contents, size_t index,
                           sm_estimate *estimate, sm_notes *warnings, sm_error *error);

#endif
