/* The flags that move single tensors: --override-tensor, --cpu-moe and --n-cpu-moe. */
#ifndef SM_ENGINE_LLAMACPP_OVERRIDES_H
#define SM_ENGINE_LLAMACPP_OVERRIDES_H

#include "engine/llamacpp/weights.h"

/* Sets each tensor's `forced`. Where several flags match a tensor, the first one given decides. */
sm_status lc_overrides_read(lc_weights *weights, const lc_options *options, const sm_args *args, sm_error *error);

/* Whether a name within a block is that of routed experts, as --cpu-moe sees it. */
bool lc_is_expert(const char *name);

#endif
