/* How an architecture's graph differs from the usual one in ways that its tensors do not show. */
#ifndef SM_ENGINE_LLAMACPP_STYLE_H
#define SM_ENGINE_LLAMACPP_STYLE_H

#include "model/description.h"

typedef enum lc_rotary {
    LC_ROTARY_ALWAYS,
    LC_ROTARY_NEVER,
    LC_ROTARY_NOT_FOURTH, /* every fourth layer goes without */
    LC_ROTARY_SLIDING,    /* only the layers that slide */
} lc_rotary;

typedef struct lc_style {
    bool checked; /* the tests hold this architecture's graph against the engine's */

    bool layer_norms; /* which, unlike RMS norms, cannot work in place */
    bool scaled_embedding;
    uint64_t deepstack_layers; /* that take further image embeddings, which widen the input */
    bool residual_first;       /* "residual + branch", so the sum overwrites the residual */
    bool mlp_residual_first;
    bool gathers_last; /* after the last block, whose whole output is kept for a draft head */

    lc_rotary rotary;
    bool temperature; /* queries are scaled by position */
    bool normed_values;
    bool reshaped_gate;

    uint64_t expert_groups, active_groups;
    bool normalises_routing, scales_routing;
    bool softmax_after_routing;
    bool routes_input; /* the routing weights multiply the experts' input, not their output */

    bool repeats_state_keys; /* to one key head for each value head */
    bool mean_pooling;
} lc_style;

lc_style lc_style_of(const sm_model *model);

#endif
