#include "run/log/fixes.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/units.h"

void sm_log_offer(sm_log_diagnosis *out, const char *code, const char *message, const char *flags, ...)
{
    if (out->fix_count == SM_COUNT(out->fixes))
        return;
    sm_log_fix *added = &out->fixes[out->fix_count++];
    *added = (sm_log_fix){.code = code, .message = message};
    va_list arguments;
    va_start(arguments, flags);
    vsnprintf(added->flags, sizeof added->flags, flags, arguments);
    va_end(arguments);
}

void sm_log_advise(sm_log_diagnosis *out, const char *code, const char *message)
{
    sm_log_offer(out, code, message, "%s", "");
}

bool sm_log_is_sglang(const sm_log_state *state)
{
    return state->engine == SM_LOG_SGLANG;
}

/* The share of the GPU that the engine may use. vLLM's default rose from 0.90 in 0.20 (config/cache.py). */
static double fraction_of(const sm_log_state *state)
{
    uint64_t release;
    bool is_old = sm_parse_release(state->version, &release) && release < SM_RELEASE(0, 20, 0);
    if (sm_log_is_sglang(state))
        return sm_log_get_number(state, "mem_fraction_static", 0.85);
    return sm_log_get_number(state, "gpu_memory_utilization", is_old ? 0.90 : 0.92);
}

/* Above 0.98 the CUDA context itself no longer fits. */
void sm_log_fix_fraction(const sm_log_state *state, sm_log_diagnosis *out, const char *message, double fraction)
{
    if (fraction >= 0.01 && fraction <= 0.9801)
        sm_log_offer(out, "memory_fraction", message, "%s %s",
                     sm_log_is_sglang(state) ? "--mem-fraction-static" : "--gpu-memory-utilization",
                     sm_real_text(round(fraction * 100) / 100).text);
}

void sm_log_fix_lower_fraction(const sm_log_state *state, sm_log_diagnosis *out)
{
    sm_log_fix_fraction(state, out, "make the KV pool smaller, which leaves more room beside it",
                        fraction_of(state) - 0.05);
}

/* Raises the fraction by what is lacking, where the log gives the total, else as far as is commonly safe. */
void sm_log_fix_higher_fraction(const sm_log_state *state, sm_log_diagnosis *out, double lacking_bytes)
{
    double wanted = ceil((fraction_of(state) + lacking_bytes / state->total_bytes) * 100 + 0.25) / 100;
    if (!isnan(wanted))
        sm_log_fix_fraction(state, out, "let the engine use more of the memory", wanted);
    else if (fraction_of(state) < 0.95 && !(lacking_bytes > 4 * SM_LOG_GIB))
        sm_log_fix_fraction(state, out, "let the engine use more of the memory, which may be enough", 0.95);
}

const char *sm_log_parallel_flag(const sm_log_state *state)
{
    return sm_log_is_sglang(state) ? "--tp-size" : "--tensor-parallel-size";
}

double sm_log_parallel_size(const sm_log_state *state)
{
    return sm_log_get_number(state, sm_log_is_sglang(state) ? "tp_size" : "tensor_parallel_size", 1);
}

void sm_log_fix_more_gpus(const sm_log_state *state, sm_log_diagnosis *out)
{
    if (!state->on_cpu)
        sm_log_offer(out, "more_gpus", "spread the weights over twice the GPUs", "%s %.0f", sm_log_parallel_flag(state),
                     2 * sm_log_parallel_size(state));
}

void sm_log_fix_smaller_weights(const sm_log_state *state, sm_log_diagnosis *out)
{
    sm_log_fix_more_gpus(state, out);
    if (!*sm_log_get(state, "quantization") && !state->on_cpu)
        sm_log_offer(out, "quantise", "halve 16-bit weights", "--quantization fp8");
    else
        sm_log_advise(out, "quantise", "use a smaller model, or one quantised to fewer bits");
}

void sm_log_fix_fewer_requests(sm_log_diagnosis *out, double requests)
{
    if (requests >= 2)
        sm_log_offer(out, "fewer_requests", "run fewer requests at once; the sampler's memory grows with them",
                     "--max-num-seqs %.0f", fmax(floor(requests / 4), 1));
}

void sm_log_fix_smaller_batch(const sm_log_state *state, sm_log_diagnosis *out)
{
    double tokens =
        sm_log_get_number(state, sm_log_is_sglang(state) ? "chunked_prefill_size" : "max_num_batched_tokens", 8192);
    sm_log_offer(out, "smaller_batch", "prefill fewer tokens at a time", "%s %.0f",
                 sm_log_is_sglang(state) ? "--chunked-prefill-size" : "--max-num-batched-tokens",
                 fmax(floor(tokens / 2), 1));
}

void sm_log_fix_context(const sm_log_state *state, sm_log_diagnosis *out, const char *message, double tokens)
{
    if (tokens >= 1)
        sm_log_offer(out, "shorter_context", message, "%s %.0f",
                     sm_log_is_sglang(state) ? "--context-length" : "--max-model-len", tokens);
}

static void fix_llamacpp_layers(const sm_log_state *state, sm_log_diagnosis *out)
{
    double layers = sm_log_get_number(state, "n_gpu_layers", sm_log_get_number(state, "model_layers", NAN));
    if (layers >= 2)
        sm_log_offer(out, "fewer_layers", "keep half of the layers in host memory", "--n-gpu-layers %.0f",
                     floor(layers / 2));
    sm_log_advise(out, "automatic_fit",
                  "leave --n-gpu-layers and --ctx-size out, so that --fit chooses what the memory holds");
}

void sm_log_fix_llamacpp_memory(const sm_log_state *state, sm_log_diagnosis *out, bool on_host)
{
    sm_log_activity activity = state->failure.activity;
    double context = sm_log_get_number(state, "ctx_size", NAN);
    if (activity == SM_LOG_DOING_COMPUTE || activity == SM_LOG_DOING_SERVING) {
        if (!strcmp(sm_log_get(state, "flash_attn"), "off"))
            sm_log_offer(out, "flash_attention", "do without the attention matrix", "--flash-attn on");
        sm_log_offer(out, "smaller_batch", "the compute buffer grows with the micro-batch", "--ubatch-size %.0f",
                     fmax(floor(sm_log_get_number(state, "ubatch_size", 512) / 2), 1));
    }
    if (activity != SM_LOG_DOING_WEIGHTS)
        sm_log_offer(out, "shorter_context", "the KV cache grows with the context", "--ctx-size %.0f",
                     isnan(context) ? 4096 : fmax(floor(context / 2), 256));
    if (activity == SM_LOG_DOING_POOL)
        sm_log_offer(out, "smaller_cache", "halve the KV cache", "--cache-type-k q8_0 --cache-type-v q8_0");
    if (!on_host)
        fix_llamacpp_layers(state, out);
    sm_log_advise(out, "quantise", "use a smaller quantisation of the model");
}

void sm_log_fix_cpu_pool(sm_log_diagnosis *out, double bytes)
{
    double unit = bytes >= SM_LOG_GIB ? SM_LOG_GIB : 64 * SM_LOG_MIB;
    if (bytes >= unit)
        sm_log_offer(out, "pool_size", "set the size of the KV cache", "--kv-cache-memory-bytes %.0f",
                     floor(bytes / unit) * unit);
}
