/* The memory of a projector file: its vision and audio towers. */
#ifndef SM_ENGINE_LLAMACPP_PROJECTOR_H
#define SM_ENGINE_LLAMACPP_PROJECTOR_H

#include "engine/llamacpp/options.h"
#include "model/description.h"

typedef struct lc_projector {
    int device;
    uint64_t weights_bytes;
    uint64_t compute_bytes;      /* reserved at start-up, for a warm-up image or clip */
    uint64_t peak_compute_bytes; /* for the largest image */
} lc_projector;

/* All zero, on the host, when the model has no projector or the flags turn it off. */
sm_status lc_projector_measure(const sm_model *model, const lc_options *options, const sm_args *args,
                               lc_projector *projector, sm_notes *assumptions, sm_error *error);

#endif
