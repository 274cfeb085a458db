#include "run/log/cause.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/units.h"

typedef sm_log_diagnosis diagnosis;
typedef void explainer(const sm_log_state *state, diagnosis *out);

SM_PRINTF(4, 5) static void fix(diagnosis *out, const char *code, const char *message, const char *flags, ...)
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

static void advise(diagnosis *out, const char *code, const char *message)
{
    fix(out, code, message, "%s", "");
}

/* Puts our own words before the engine's. */
static void lead(const sm_log_state *state, diagnosis *out, const char *words)
{
    snprintf(out->message, sizeof out->message, "%s: %s", words, state->failure.words);
}

static bool is_sglang(const sm_log_state *state)
{
    return state->engine == SM_LOG_SGLANG;
}

/* The share of the GPU that the engine may use. vLLM's default rose from 0.90 in 0.20 (config/cache.py). */
static double fraction_of(const sm_log_state *state)
{
    uint64_t release;
    bool is_old = sm_parse_release(state->version, &release) && release < SM_RELEASE(0, 20, 0);
    if (is_sglang(state))
        return sm_log_get_number(state, "mem_fraction_static", 0.85);
    return sm_log_get_number(state, "gpu_memory_utilization", is_old ? 0.90 : 0.92);
}

/* Above 0.98 the CUDA context itself no longer fits. */
static void fix_fraction(const sm_log_state *state, diagnosis *out, const char *message, double fraction)
{
    if (fraction >= 0.01 && fraction <= 0.9801)
        fix(out, "memory_fraction", message, "%s %s",
            is_sglang(state) ? "--mem-fraction-static" : "--gpu-memory-utilization",
            sm_real_text(round(fraction * 100) / 100).text);
}

static void fix_lower_fraction(const sm_log_state *state, diagnosis *out)
{
    fix_fraction(state, out, "make the KV pool smaller, which leaves more room beside it", fraction_of(state) - 0.05);
}

/* Raises the fraction by what is lacking, where the log gives the total, else as far as is commonly safe. */
static void fix_higher_fraction(const sm_log_state *state, diagnosis *out, double lacking_bytes)
{
    double wanted = ceil((fraction_of(state) + lacking_bytes / state->total_bytes) * 100 + 0.25) / 100;
    if (!isnan(wanted))
        fix_fraction(state, out, "let the engine use more of the memory", wanted);
    else if (fraction_of(state) < 0.95 && !(lacking_bytes > 4 * SM_LOG_GIB))
        fix_fraction(state, out, "let the engine use more of the memory, which may be enough", 0.95);
}

static const char *parallel_flag(const sm_log_state *state)
{
    return is_sglang(state) ? "--tp-size" : "--tensor-parallel-size";
}

static double parallel_size(const sm_log_state *state)
{
    return sm_log_get_number(state, is_sglang(state) ? "tp_size" : "tensor_parallel_size", 1);
}

static void fix_more_gpus(const sm_log_state *state, diagnosis *out)
{
    if (!state->on_cpu)
        fix(out, "more_gpus", "spread the weights over twice the GPUs", "%s %.0f", parallel_flag(state),
            2 * parallel_size(state));
}

static void fix_smaller_weights(const sm_log_state *state, diagnosis *out)
{
    fix_more_gpus(state, out);
    if (!*sm_log_get(state, "quantization") && !state->on_cpu)
        fix(out, "quantise", "halve 16-bit weights", "--quantization fp8");
    else
        advise(out, "quantise", "use a smaller model, or one quantised to fewer bits");
}

static void fix_fewer_requests(diagnosis *out, double requests)
{
    if (requests >= 2)
        fix(out, "fewer_requests", "run fewer requests at once; the sampler's memory grows with them",
            "--max-num-seqs %.0f", fmax(floor(requests / 4), 1));
}

static void fix_smaller_batch(const sm_log_state *state, diagnosis *out)
{
    double tokens =
        sm_log_get_number(state, is_sglang(state) ? "chunked_prefill_size" : "max_num_batched_tokens", 8192);
    fix(out, "smaller_batch", "prefill fewer tokens at a time", "%s %.0f",
        is_sglang(state) ? "--chunked-prefill-size" : "--max-num-batched-tokens", fmax(floor(tokens / 2), 1));
}

static void fix_context(const sm_log_state *state, diagnosis *out, const char *message, double tokens)
{
    if (tokens >= 1)
        fix(out, "shorter_context", message, "%s %.0f", is_sglang(state) ? "--context-length" : "--max-model-len",
            tokens);
}

static void fix_llamacpp_layers(const sm_log_state *state, diagnosis *out)
{
    double layers = sm_log_get_number(state, "n_gpu_layers", sm_log_get_number(state, "model_layers", NAN));
    if (layers >= 2)
        fix(out, "fewer_layers", "keep half of the layers in host memory", "--n-gpu-layers %.0f", floor(layers / 2));
    advise(out, "automatic_fit",
           "leave --n-gpu-layers and --ctx-size out, so that --fit chooses what the memory holds");
}

static void fix_llamacpp_memory(const sm_log_state *state, diagnosis *out, bool on_host)
{
    sm_log_activity activity = state->failure.activity;
    double context = sm_log_get_number(state, "ctx_size", NAN);
    if (activity == SM_LOG_DOING_COMPUTE || activity == SM_LOG_DOING_SERVING) {
        if (!strcmp(sm_log_get(state, "flash_attn"), "off"))
            fix(out, "flash_attention", "do without the attention matrix", "--flash-attn on");
        fix(out, "smaller_batch", "the compute buffer grows with the micro-batch", "--ubatch-size %.0f",
            fmax(floor(sm_log_get_number(state, "ubatch_size", 512) / 2), 1));
    }
    if (activity != SM_LOG_DOING_WEIGHTS)
        fix(out, "shorter_context", "the KV cache grows with the context", "--ctx-size %.0f",
            isnan(context) ? 4096 : fmax(floor(context / 2), 256));
    if (activity == SM_LOG_DOING_POOL)
        fix(out, "smaller_cache", "halve the KV cache", "--cache-type-k q8_0 --cache-type-v q8_0");
    if (!on_host)
        fix_llamacpp_layers(state, out);
    advise(out, "quantise", "use a smaller quantisation of the model");
}

/* Where no traceback tells, the last point that the start-up passed does. */
static sm_log_activity activity_of(const sm_log_state *state)
{
    static const sm_log_activity by_stage[SM_LOG_STAGES] = {
        [SM_LOG_LOADING] = SM_LOG_DOING_WEIGHTS,   [SM_LOG_LOADED] = SM_LOG_DOING_PROFILE,
        [SM_LOG_POOL_SIZED] = SM_LOG_DOING_GRAPHS, [SM_LOG_WARMED_UP] = SM_LOG_DOING_SERVING,
        [SM_LOG_READY] = SM_LOG_DOING_SERVING,
    };
    sm_log_activity activity = state->failure.activity;
    if (activity || state->engine == SM_LOG_LLAMACPP)
        return activity;
    activity = by_stage[state->stage];
    return is_sglang(state) && activity == SM_LOG_DOING_PROFILE ? SM_LOG_DOING_POOL : activity;
}

static void lead_with_activity(const sm_log_state *state, diagnosis *out, const char *what)
{
    static const char *const activities[] = {
        [SM_LOG_DOING_UNKNOWN] = "",
        [SM_LOG_DOING_WEIGHTS] = " while loading the weights",
        [SM_LOG_DOING_PROFILE] = " in the profiling run",
        [SM_LOG_DOING_POOL] = " while allocating the KV cache",
        [SM_LOG_DOING_COMPUTE] = " while allocating the compute buffers",
        [SM_LOG_DOING_GRAPHS] = " in the warm-up and graph capture",
        [SM_LOG_DOING_SERVING] = " while serving",
    };
    char words[120];
    snprintf(words, sizeof words, "%s%s", what, activities[activity_of(state)]);
    lead(state, out, words);
}

static void out_of_memory(const sm_log_state *state, diagnosis *out)
{
    sm_log_activity activity = activity_of(state);
    lead_with_activity(state, out, "the GPU ran out of memory");
    if (state->engine == SM_LOG_LLAMACPP) {
        fix_llamacpp_memory(state, out, false);
    } else if (activity == SM_LOG_DOING_WEIGHTS) {
        fix_smaller_weights(state, out);
    } else if (activity == SM_LOG_DOING_PROFILE) {
        fix_smaller_batch(state, out);
        fix_fewer_requests(out, sm_log_get_number(state, "max_num_seqs", 256));
        fix_more_gpus(state, out);
    } else if (state->engine) {
        fix_lower_fraction(state, out);
        if (activity == SM_LOG_DOING_GRAPHS)
            fix(out, "no_graphs", "capture no CUDA graphs, at some cost in speed", "%s",
                is_sglang(state) ? "--disable-cuda-graph" : "--enforce-eager");
        if (activity == SM_LOG_DOING_SERVING)
            fix_smaller_batch(state, out);
    } else {
        advise(out, "whole_log",
               "give the log from the server's launch on; the fix depends on the engine and the step");
    }
}

static void fix_cpu_pool(diagnosis *out, double bytes)
{
    double unit = bytes >= SM_LOG_GIB ? SM_LOG_GIB : 64 * SM_LOG_MIB;
    if (bytes >= unit)
        fix(out, "pool_size", "set the size of the KV cache", "--kv-cache-memory-bytes %.0f",
            floor(bytes / unit) * unit);
}

static void host_out_of_memory(const sm_log_state *state, diagnosis *out)
{
    bool is_killed = state->failure.cause == SM_CAUSE_KILLED;
    lead_with_activity(state, out,
                       is_killed ? "the process was killed (most likely for want of host memory)"
                                 : "the host ran out of memory");
    if (state->engine == SM_LOG_LLAMACPP)
        fix_llamacpp_memory(state, out, true);
    else if (state->on_cpu && !is_sglang(state))
        fix_cpu_pool(out, sm_log_part_bytes(state, SM_LOG_KV_POOL) / 2);
    advise(out, "more_host_memory", "give the machine or the container more RAM");
}

static void sampler_out_of_memory(const sm_log_state *state, diagnosis *out)
{
    fix_fewer_requests(out, state->failure.figure[0]);
    fix_lower_fraction(state, out);
}

static void gpu_in_use(const sm_log_state *state, diagnosis *out)
{
    const double *gib = state->failure.figure;
    char words[120];
    snprintf(words, sizeof words, "%.2f GiB of the GPU is already in use", gib[1] - gib[0]);
    lead(state, out, words);
    fix_fraction(state, out, "ask for no more than is free", floor(gib[0] / gib[1] * 100) / 100);
    advise(out, "free_the_gpu", "stop the other processes on that GPU (nvidia-smi lists them), or choose another");
}

static void host_in_use(const sm_log_state *state, diagnosis *out)
{
    fix_cpu_pool(out, state->failure.figure[0] * SM_LOG_GIB / 2);
    advise(out, "free_the_host", "stop other processes that hold the host's memory");
}

static void no_pool(const sm_log_state *state, diagnosis *out)
{
    double pool_bytes = sm_log_part_bytes(state, SM_LOG_KV_POOL);
    char words[120];
    snprintf(words, sizeof words, "the available KV cache memory is %.2f GiB", pool_bytes / SM_LOG_GIB);
    if (pool_bytes <= 0)
        lead(state, out, words);
    if (state->on_cpu && !is_sglang(state))
        fix_cpu_pool(out, SM_LOG_GIB);
    else
        fix_higher_fraction(state, out, SM_LOG_GIB - pool_bytes);
    fix_smaller_weights(state, out);
    if (!is_sglang(state) && !state->on_cpu)
        fix_fewer_requests(out, sm_log_get_number(state, "max_num_seqs", 256));
}

static void fraction_too_low(const sm_log_state *state, diagnosis *out)
{
    fix_fraction(state, out, "leave room for a KV pool", ceil(state->failure.figure[0] * 100 + 1) / 100);
    fix_smaller_weights(state, out);
}

static void pool_too_small(const sm_log_state *state, diagnosis *out)
{
    const double *figure = state->failure.figure; /* tokens, GiB needed, GiB available, tokens that fit */
    double tokens = isnan(figure[3]) ? floor(figure[0] * figure[2] / figure[1] / 256) * 256 : figure[3];
    fix_context(state, out, "the longest context that the pool holds", tokens);
    if (state->on_cpu || *sm_log_get(state, "kv_cache_memory_bytes")) {
        fix_cpu_pool(out, (floor(figure[1]) + 1) * SM_LOG_GIB);
        return;
    }
    fix_higher_fraction(state, out, (figure[1] - figure[2]) * SM_LOG_GIB);
    if (figure[1] < 2 * figure[2] && !strstr(sm_log_get(state, "kv_cache_dtype"), "fp"))
        fix(out, "smaller_cache", "halve the KV cache", "--kv-cache-dtype fp8");
    fix_more_gpus(state, out);
}

static void pool_tokens_too_few(const sm_log_state *state, diagnosis *out)
{
    fix_context(state, out, "the longest context that the pool holds", state->failure.figure[1]);
    fix_higher_fraction(state, out, NAN);
}

static void state_blocks(const sm_log_state *state, diagnosis *out)
{
    fix(out, "fewer_requests", "run no more requests at once than there are blocks", "--max-num-seqs %.0f",
        state->failure.figure[1]);
}

static void state_pool(const sm_log_state *state, diagnosis *out)
{
    fix(out, "fewer_requests", "keep state for fewer requests", "--max-running-requests %.0f",
        fmax(floor(sm_log_get_number(state, "max_running_requests", 32) / 2), 1));
    fix_higher_fraction(state, out, NAN);
    fix_more_gpus(state, out);
}

static void context_too_long(const sm_log_state *state, diagnosis *out)
{
    fix_context(state, out, "the longest context that the model was made for", state->failure.figure[1]);
}

static void batch_too_small(const sm_log_state *state, diagnosis *out)
{
    fix(out, "larger_batch", "the least that the engine accepts", "--max-num-batched-tokens %.0f",
        state->failure.figure[1]);
}

static void not_divisible(const sm_log_state *state, diagnosis *out)
{
    double whole = state->failure.figure[0];
    double ranks = fmin(isnan(whole) ? parallel_size(state) : state->failure.figure[1], 1024);
    char words[120];
    snprintf(words, sizeof words, "%s cannot be split over a tensor parallel size of %.0f",
             state->failure.vocabulary ? "the vocabulary" : "the model", ranks);
    lead(state, out, words);
    /* The heads and the widths must divide too, and a power of two nearly always divides them. */
    unsigned fewer = 1;
    while (2 * fewer < ranks && (isnan(whole) || fmod(whole, 2 * fewer) == 0))
        fewer *= 2;
    fix(out, "tensor_parallel", "a size that divides it", "%s %u", parallel_flag(state), fewer);
    if (ranks >= 2)
        fix(out, "pipeline_parallel", "use the same GPUs, with whole layers on each", "%s 1 %s %.0f",
            parallel_flag(state), is_sglang(state) ? "--pp-size" : "--pipeline-parallel-size",
            ranks * sm_log_get_number(state, is_sglang(state) ? "pp_size" : "pipeline_parallel_size", 1));
}

static void too_few_gpus(const sm_log_state *state, diagnosis *out)
{
    double present = state->failure.figure[1];
    if (present >= 1 && present < parallel_size(state))
        fix(out, "tensor_parallel", "use the GPUs that there are", "%s %.0f", parallel_flag(state),
            exp2(floor(log2(present))));
    advise(out, "visible_gpus", "let the process see more GPUs: check CUDA_VISIBLE_DEVICES and the container's --gpus");
}

static void no_bfloat16(const sm_log_state *state, diagnosis *out)
{
    (void)state;
    fix(out, "dtype", "this GPU has float16", "--dtype half");
}

static void cache_needs_flash(const sm_log_state *state, diagnosis *out)
{
    (void)state;
    fix(out, "flash_attention", "a quantised V cache needs it", "--flash-attn on");
    fix(out, "cache_type", "leave the V cache as it is", "--cache-type-v f16");
}

static void cache_type(const sm_log_state *state, diagnosis *out)
{
    (void)state;
    fix(out, "cache_type", "this model's heads cannot be quantised in blocks", "--cache-type-k f16 --cache-type-v f16");
}

static void remote_code(const sm_log_state *state, diagnosis *out)
{
    (void)state;
    fix(out, "trust_remote_code", "run the code in the model's repository, if you trust it", "--trust-remote-code");
}

static void port_in_use(const sm_log_state *state, diagnosis *out)
{
    double usual = state->engine == SM_LOG_LLAMACPP ? 8080 : is_sglang(state) ? 30000 : 8000;
    double port = isnan(state->failure.figure[0]) ? sm_log_get_number(state, "port", usual) : state->failure.figure[0];
    fix(out, "port", "take another port, or stop the server that has this one", "--port %.0f", fmod(port, 65535) + 1);
}

/* clang-format off */
static const struct {
    const char *code;
    explainer *explain;
    const char *lead, *advice;
} causes[SM_CAUSES] = {
    [SM_CAUSE_DIED] = {"engine_died", .advice = "the cause is not in this log; save standard error too (2>&1), from the launch on"},
    [SM_CAUSE_KILLED] = {"killed", host_out_of_memory},
    [SM_CAUSE_EXCEPTION] = {"error"},
    [SM_CAUSE_BAD_MODEL_FILE] = {"bad_model_file", .advice = "download the model again; if it is whole, upgrade the engine"},
    [SM_CAUSE_NO_CONNECTION] = {"no_connection", .advice = "check the network, HF_ENDPOINT and HF_HUB_OFFLINE, or give a local folder"},
    [SM_CAUSE_OUT_OF_MEMORY] = {"out_of_memory", out_of_memory},
    [SM_CAUSE_HOST_OUT_OF_MEMORY] = {"host_out_of_memory", host_out_of_memory},
    [SM_CAUSE_SAMPLER_OUT_OF_MEMORY] = {"warmup_out_of_memory", sampler_out_of_memory},
    [SM_CAUSE_GPU_IN_USE] = {"gpu_in_use", gpu_in_use},
    [SM_CAUSE_GPUS_UNBALANCED] = {"gpu_in_use", .advice = "stop the other processes on these GPUs (nvidia-smi lists them)"},
    [SM_CAUSE_HOST_IN_USE] = {"host_in_use", host_in_use},
    [SM_CAUSE_NO_POOL] = {"no_kv_memory", no_pool},
    [SM_CAUSE_FRACTION_TOO_LOW] = {"no_kv_memory", fraction_too_low},
    [SM_CAUSE_POOL_TOO_SMALL] = {"context_too_long", pool_too_small},
    [SM_CAUSE_POOL_TOKENS_TOO_FEW] = {"context_too_long", pool_tokens_too_few},
    [SM_CAUSE_STATE_BLOCKS] = {"too_many_sequences", state_blocks},
    [SM_CAUSE_STATE_POOL] = {"state_pool_too_small", state_pool},
    [SM_CAUSE_CONTEXT_TOO_LONG] = {"context_too_long", context_too_long},
    [SM_CAUSE_BATCH_TOO_SMALL] = {"batch_too_small", batch_too_small},
    [SM_CAUSE_NOT_DIVISIBLE] = {"not_divisible", not_divisible},
    [SM_CAUSE_TOO_FEW_GPUS] = {"too_few_gpus", too_few_gpus},
    [SM_CAUSE_NO_DEVICE] = {"no_device", .advice = "check the driver with nvidia-smi, and that a container is given the GPUs (--gpus all)"},
    [SM_CAUSE_NO_BFLOAT16] = {"no_bfloat16", no_bfloat16},
    [SM_CAUSE_GPU_TOO_OLD] = {"gpu_unsupported", .advice = "use a quantisation, and a build of the engine, made for this GPU"},
    [SM_CAUSE_CACHE_NEEDS_FLASH] = {"cache_type", cache_needs_flash},
    [SM_CAUSE_CACHE_TYPE] = {"cache_type", cache_type},
    [SM_CAUSE_NO_ACCESS] = {"no_access", .lead = "no access to the model",
        .advice = "accept the model's terms on the Hub, and set HF_TOKEN to a token that may read gated repositories"},
    [SM_CAUSE_MODEL_NOT_FOUND] = {"model_not_found", .lead = "the model was not found",
        .advice = "check the name or the path; a private repository needs HF_TOKEN, and a container the folder mounted"},
    [SM_CAUSE_UNKNOWN_ARCHITECTURE] = {"unknown_architecture",
        .advice = "upgrade the engine, and transformers with it where it is used, to a release that has this architecture"},
    [SM_CAUSE_REMOTE_CODE] = {"remote_code", remote_code},
    [SM_CAUSE_BAD_FLAG] = {"bad_flag", .advice = "check the flag against this version's --help"},
    [SM_CAUSE_PORT_IN_USE] = {"port_in_use", port_in_use},
    [SM_CAUSE_DISK_FULL] = {"disk_full", .advice = "make room for the Hub's and the compiler's caches, or enlarge /dev/shm (docker run --ipc=host)"},
    [SM_CAUSE_SHARED_MEMORY] = {"shared_memory", .advice = "enlarge /dev/shm: docker run --ipc=host, or a memory-backed emptyDir in Kubernetes"},
};
/* clang-format on */

void sm_log_diagnose(const sm_log_state *state, sm_log_diagnosis *out)
{
    sm_log_cause cause = state->failure.cause;
    *out = (diagnosis){.code = causes[cause].code};
    snprintf(out->message, sizeof out->message, "%s", state->failure.words + (state->failure.words[0] == ' '));
    if (causes[cause].lead)
        lead(state, out, causes[cause].lead);
    if (causes[cause].explain)
        causes[cause].explain(state, out);
    if (causes[cause].advice)
        advise(out, out->code, causes[cause].advice);
}
