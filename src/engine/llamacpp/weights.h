/* A GGUF model's tensors, and the device that each is loaded onto. */
#ifndef SM_ENGINE_LLAMACPP_WEIGHTS_H
#define SM_ENGINE_LLAMACPP_WEIGHTS_H

#include "engine/llamacpp/options.h"
#include "model/description.h"

#define LC_MAX_BLOCKS 512 /* LLAMA_MAX_LAYERS */

typedef struct lc_tensor {
    const sm_gguf_tensor *stored;
    const char *name; /* without "blk.N." */
    int64_t block;    /* or SM_NO_LAYER */
    int forced;       /* the device that a flag asks for, or LC_NO_DEVICE */
    int device;       /* LC_NO_DEVICE when it is not loaded */
    lc_id node;       /* in the graph being built */
} lc_tensor;

/* How much of a block's feed-forward part --fit moves off the block's device. */
typedef enum lc_spill {
    LC_SPILL_NONE,
    LC_SPILL_EXPERTS,
    LC_SPILL_DOWN,      /* the down projections */
    LC_SPILL_GATE_DOWN, /* the gates too, the router among them */
    LC_SPILL_ALL,
} lc_spill;

/* What decides the placement: the flags, or what --fit makes of them. */
typedef struct lc_layout {
    uint64_t gpu_layers; /* counted from the output, which is one of them */
    float shares[LC_MAX_GPUS];
    uint8_t spills[LC_MAX_BLOCKS]; /* lc_spill */
    uint8_t spill_device[LC_MAX_BLOCKS];
} lc_layout;

typedef struct lc_weights {
    const sm_model *model;
    size_t blocks;      /* the model's layers and its draft head's */
    lc_tensor *tensors; /* by block, those outside any block first; a tied head is one of its own */
    size_t count;
    size_t starts[LC_MAX_BLOCKS + 2];
    int block_device[LC_MAX_BLOCKS + 1]; /* then the output's */
    bool overridden;                     /* by a flag */
    bool spilled;                        /* by the layout */
} lc_weights;

/* Lists the tensors, and reads the flags that move single ones. Free the result also after a failure. */
sm_status lc_weights_open(lc_weights *weights, const sm_model *model, const lc_options *options, const sm_args *args,
                          sm_error *error);
void lc_weights_free(lc_weights *weights);

/* The tensor "STEM" + "SUFFIX" of a block, or of SM_NO_LAYER; NULL when there is none. */
lc_tensor *lc_weights_find(const lc_weights *weights, int64_t block, const char *stem, const char *suffix);

void lc_weights_place(lc_weights *weights, const lc_options *options, const lc_layout *layout);

/* Adds each device's model buffer, as placed. */
void lc_weights_sum(const lc_weights *weights, const lc_options *options, const lc_layout *layout,
                    uint64_t bytes[LC_DEVICES]);

/* The room that a tensor takes on a device. */
uint64_t lc_tensor_bytes(const sm_gguf_tensor *tensor, int device);

/* A GPU's part of what is split by rows, from 0 to 1. */
double lc_layout_share(const lc_layout *layout, size_t gpu_count, size_t gpu);

#endif
