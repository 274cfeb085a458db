#include "inspect/weights.h"

#include <string.h>

#include "base/arith.h"

void sm_census_subtract(const sm_census *whole, const sm_census *part, sm_census *rest)
{
    *rest = (sm_census){0};
    for (size_t i = 0; i < whole->type_count; i++) {
        sm_amount left = whole->types[i];
        for (size_t taken = 0; taken < part->type_count; taken++) {
            if (strcmp(part->types[taken].dtype, left.dtype) == 0) {
                left.bytes = sm_sub(left.bytes, part->types[taken].bytes);
                left.parameters = sm_sub(left.parameters, part->types[taken].parameters);
            }
        }
        if (left.bytes)
            sm_census_add(rest, left.dtype, left.bytes, left.parameters);
    }
}

void sm_census_divide(const sm_census *whole, uint64_t count, sm_census *share)
{
    *share = (sm_census){0};
    for (const sm_amount *type = whole->types; type < whole->types + whole->type_count; type++)
        sm_census_add(share, type->dtype, sm_div(type->bytes, count), sm_div(type->parameters, count));
}

/* ---- safetensors ---- */

static bool is_mxfp4(const sm_quantization *quantization)
{
    enum { MX_GROUP = 32 };
    return quantization->method == SM_QUANT_MXFP4 ||
           (quantization->is_float && quantization->weight_bits == 4 && quantization->group_size == MX_GROUP);
}

/* hf-mem 1.0 unpacks MXFP4, and takes neither its scales nor block-wise FP8's for parameters. */
static void count_row(const sm_model *model, const sm_weights *row, sm_dtype cast, sm_census *census)
{
    const sm_quantization *quantization = &model->quantization;
    bool is_block_scale = row->part == SM_PART_SCALE && quantization->method == SM_QUANT_FP8 &&
                          quantization->block_size && (row->dtype == SM_DTYPE_F32 || row->dtype == SM_DTYPE_F8_E8M0);
    if (is_mxfp4(quantization) && row->dtype == SM_DTYPE_U8)
        sm_census_add(census, "MXFP4", row->bytes, row->part == SM_PART_SCALE ? 0 : sm_mul(row->elements, 2));
    else if (cast != SM_DTYPE_UNKNOWN && sm_dtype_is_wide_float(row->dtype) && row->part != SM_PART_SCALE)
        sm_census_add(census, sm_dtype_name(cast), sm_mul(row->elements, sm_dtype_bits(cast) / 8), row->elements);
    else
        sm_census_add(census, sm_dtype_name(row->dtype), row->bytes, is_block_scale ? 0 : row->elements);
}

/* Whether the description has the tensors of the first piece, and no others. */
static bool describes_first_piece(const sm_variant *variant)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < variant->model->weight_count; i++)
        bytes = sm_add(bytes, variant->model->weights[i].bytes);
    return bytes == variant->pieces->weights.total.bytes;
}

static void count_rows(const sm_inspect_options *options, const sm_model *model, sm_reported_weights *weights)
{
    sm_dtype cast = options->dtype ? sm_dtype_from_torch_name(options->dtype) : SM_DTYPE_UNKNOWN;
    weights->first_piece = weights->experts = (sm_census){0};
    for (size_t i = 0; i < model->weight_count; i++) {
        const sm_weights *row = &model->weights[i];
        bool is_media = row->component == SM_COMPONENT_VISION || row->component == SM_COMPONENT_AUDIO;
        if (is_media && options->language_model_only && model->task == SM_TASK_DECODER)
            continue;
        count_row(model, row, cast, &weights->first_piece);
        if (row->role == SM_ROLE_EXPERT && row->component != SM_COMPONENT_SPEECH)
            count_row(model, row, cast, &weights->experts);
    }
}

/* ---- GGUF ---- */

/* llama.cpp looks tokens up on the host. A table that is also the output head goes to the GPU as well. */
static void count_offloaded(const sm_gguf_contents *file, sm_census *offloaded)
{
    bool has_head = false;
    for (size_t i = 0; i < file->tensor_count; i++)
        has_head |= strcmp(file->tensors[i].name, "output.weight") == 0;
    for (size_t i = 0; i < file->tensor_count; i++) {
        const char *name = file->tensors[i].name;
        if ((has_head && strcmp(name, "token_embd.weight") == 0) || strcmp(name, "per_layer_token_embd.weight") == 0)
            sm_census_add_gguf(offloaded, &file->tensors[i]);
    }
}

void sm_weights_report(const sm_inspect_options *options, const sm_variant *variant, bool is_listed,
                       sm_reported_weights *weights)
{
    const sm_model *model = variant->model;
    *weights = (sm_reported_weights){.first_piece = variant->pieces->weights, .experts = variant->experts};
    if (model && model->format == SM_FORMAT_GGUF && !is_listed) {
        count_offloaded(&model->gguf, &weights->offloaded);
        sm_census_subtract(&variant->pieces->weights, &weights->offloaded, &weights->first_piece);
    } else if (model && model->format != SM_FORMAT_GGUF && describes_first_piece(variant)) {
        count_rows(options, model, weights);
    }
    weights->total = weights->first_piece;
    for (size_t i = 1; i < variant->piece_count; i++)
        sm_census_merge(&weights->total, &variant->pieces[i].weights);
    for (size_t i = 0; model && i < model->layer_count; i++)
        weights->active_experts = sm_max(weights->active_experts, model->layers[i].active_experts);
}
