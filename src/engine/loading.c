#include "engine/loading.h"

#include "base/arith.h"

uint64_t sm_cast_bytes(const sm_model *model, const sm_weights *row, uint64_t element_bytes)
{
    if (!sm_dtype_is_wide_float(row->dtype))
        return row->bytes;
    bool wide_scale = row->part == SM_PART_SCALE && model->quantization.activation_bits == 8;
    return sm_mul(row->elements, wide_scale ? 4 : element_bytes); /* 8-bit kernels read float32 scales */
}

void sm_fuse_layer(const uint64_t matrix_bytes[SM_ROLE_COUNT], bool gated, uint64_t tensor_bytes[SM_FUSED_TENSORS])
{
    static const sm_role up_and_down[] = {SM_ROLE_MLP, SM_ROLE_EXPERT, SM_ROLE_SHARED_EXPERT, SM_ROLE_STATE};
    *tensor_bytes++ =
        sm_add(sm_add(matrix_bytes[SM_ROLE_QUERY], matrix_bytes[SM_ROLE_KEY_VALUE]), matrix_bytes[SM_ROLE_QKV]);
    *tensor_bytes++ = matrix_bytes[SM_ROLE_ATTENTION_OUT];
    for (size_t i = 0; i < SM_COUNT(up_and_down); i++) {
        uint64_t bytes = matrix_bytes[up_and_down[i]], down = bytes / (gated ? 3 : 2);
        *tensor_bytes++ = bytes - down;
        *tensor_bytes++ = down;
    }
}

bool sm_draft_has_own_head(const sm_model *target, const sm_model *draft)
{
    for (const sm_weights *row = draft->weights; row < draft->weights + draft->weight_count; row++)
        if (row->role == SM_ROLE_HEAD && row->part == SM_PART_MATRIX &&
            row->elements != sm_mul(target->vocab_size, target->hidden_size))
            return true;
    return false;
}

sm_status sm_plan_overridden(const sm_engine_input *input, const char *overrides, sm_plan_model_fn plan_model,
                             sm_outcome *outcome, sm_error *error)
{
    if (!overrides)
        return plan_model(input, input->model, outcome, error);
    sm_model *changed = NULL;
    SM_TRY(sm_model_override(input->model, overrides, &changed, error));
    sm_notes_extend(&outcome->warnings, &changed->warnings);
    sm_status status = plan_model(input, changed, outcome, error);
    sm_model_free(changed);
    return status;
}
