/* What vLLM and SGLang, whose layers descend from vLLM's, both do to a checkpoint while they load it. */
#ifndef SM_ENGINE_LOADING_H
#define SM_ENGINE_LOADING_H

#include "engine/engine.h"
#include "model/description.h"

enum { SM_FUSED_TENSORS = 10 };

/* A row's size, before it is split, in a model that computes in `element_bytes`. */
uint64_t sm_cast_bytes(const sm_model *model, const sm_weights *row, uint64_t element_bytes);

/* The tensors that a layer's matrices become, from their bytes by role: query, key and value are fused into one, and
 * gate and up into another. Those that the layer lacks are 0. */
void sm_fuse_layer(const uint64_t matrix_bytes[SM_ROLE_COUNT], bool gated, uint64_t tensor_bytes[SM_FUSED_TENSORS]);

/* A draft head borrows the target's output head, unless it predicts a vocabulary of its own, as EAGLE 3 does. */
bool sm_draft_has_own_head(const sm_model *target, const sm_model *draft);

typedef sm_status (*sm_plan_model_fn)(const sm_engine_input *input, const sm_model *model, sm_outcome *outcome,
                                      sm_error *error);

/* Plans the input's model with `overrides`, a JSON object or NULL, laid over its config. */
sm_status sm_plan_overridden(const sm_engine_input *input, const char *overrides, sm_plan_model_fn plan_model,
                             sm_outcome *outcome, sm_error *error);

#endif
