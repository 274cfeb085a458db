/* The buffers that one model and its context allocate, by device: what the engine's log calls "buffer size". */
#ifndef SM_ENGINE_LLAMACPP_BUFFERS_H
#define SM_ENGINE_LLAMACPP_BUFFERS_H

#include "engine/llamacpp/context.h"
#include "engine/llamacpp/style.h"

typedef struct lc_buffers {
    uint64_t model[LC_DEVICES], kv[LC_DEVICES], state[LC_DEVICES], compute[LC_DEVICES];
    uint64_t output; /* on the host */

    uint64_t request[LC_DEVICES]; /* the cache and state that one request of the longest context takes */
    uint64_t scratch[LC_DEVICES]; /* that CUDA's kernels take from a pool once requests run */
    bool pipelined;
} lc_buffers;

/* A model with its flags, and all that --fit may change. */
typedef struct lc_instance {
    lc_options options;
    lc_weights weights;
    lc_style style;
    lc_layout layout;
    uint64_t context_tokens; /* 0 for the model's own */
    bool draft_head;
    bool no_pipeline; /* as after the engine failed to allocate one */
} lc_instance;

lc_context lc_instance_context(const lc_instance *instance);

/* Places the weights by the layout, and sizes everything. */
sm_status lc_buffers_measure(lc_instance *instance, lc_buffers *buffers, sm_error *error);

/* Model, cache, state and compute buffers together, which is what --fit counts. */
uint64_t lc_buffers_total(const lc_buffers *buffers, int device);

#endif
