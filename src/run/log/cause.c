#include "run/log/cause.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "run/log/fixes.h"

typedef sm_log_diagnosis diagnosis;
typedef void explainer(const sm_log_state *state, diagnosis *out);

/* Puts our own words before the engine's. */
static void lead(const sm_log_state *state, diagnosis *out, const char *words)
{
    snprintf(out->message, sizeof out->message, "%s: %s", words, state->failure.words);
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
    return sm_log_is_sglang(state) && activity == SM_LOG_DOING_PROFILE ? SM_LOG_DOING_POOL : activity;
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
        sm_log_fix_llamacpp_memory(state, out, false);
    } else if (activity == SM_LOG_DOING_WEIGHTS) {
        sm_log_fix_smaller_weights(state, out);
    } else if (activity == SM_LOG_DOING_PROFILE) {
        sm_log_fix_smaller_batch(state, out);
        sm_log_fix_fewer_requests(out, sm_log_get_number(state, "max_num_seqs", 256));
        sm_log_fix_more_gpus(state, out);
    } else if (state->engine) {
        sm_log_fix_lower_fraction(state, out);
        if (activity == SM_LOG_DOING_GRAPHS)
            sm_log_offer(out, "no_graphs", "capture no CUDA graphs, at some cost in speed", "%s",
                         sm_log_is_sglang(state) ? "--disable-cuda-graph" : "--enforce-eager");
        if (activity == SM_LOG_DOING_SERVING)
            sm_log_fix_smaller_batch(state, out);
    } else {
        sm_log_advise(out, "whole_log",
                      "give the log from the server's launch on; the fix depends on the engine and the step");
    }
}

static void host_out_of_memory(const sm_log_state *state, diagnosis *out)
{
    bool is_killed = state->failure.cause == SM_CAUSE_KILLED;
    lead_with_activity(state, out,
                       is_killed ? "the process was killed (most likely for want of host memory)"
                                 : "the host ran out of memory");
    if (state->engine == SM_LOG_LLAMACPP)
        sm_log_fix_llamacpp_memory(state, out, true);
    else if (state->on_cpu && !sm_log_is_sglang(state))
        sm_log_fix_cpu_pool(out, sm_log_part_bytes(state, SM_LOG_KV_POOL) / 2);
    sm_log_advise(out, "more_host_memory", "give the machine or the container more RAM");
}

static void sampler_out_of_memory(const sm_log_state *state, diagnosis *out)
{
    sm_log_fix_fewer_requests(out, state->failure.figure[0]);
    sm_log_fix_lower_fraction(state, out);
}

static void gpu_in_use(const sm_log_state *state, diagnosis *out)
{
    const double *gib = state->failure.figure;
    char words[120];
    snprintf(words, sizeof words, "%.2f GiB of the GPU is already in use", gib[1] - gib[0]);
    lead(state, out, words);
    sm_log_fix_fraction(state, out, "ask for no more than is free", floor(gib[0] / gib[1] * 100) / 100);
    sm_log_advise(out, "free_the_gpu",
                  "stop the other processes on that GPU (nvidia-smi lists them), or choose another");
}

static void host_in_use(const sm_log_state *state, diagnosis *out)
{
    sm_log_fix_cpu_pool(out, state->failure.figure[0] * SM_LOG_GIB / 2);
    sm_log_advise(out, "free_the_host", "stop other processes that hold the host's memory");
}

static void no_pool(const sm_log_state *state, diagnosis *out)
{
    double pool_bytes = sm_log_part_bytes(state, SM_LOG_KV_POOL);
    char words[120];
    snprintf(words, sizeof words, "the available KV cache memory is %.2f GiB", pool_bytes / SM_LOG_GIB);
    if (pool_bytes <= 0)
        lead(state, out, words);
    if (state->on_cpu && !sm_log_is_sglang(state))
        sm_log_fix_cpu_pool(out, SM_LOG_GIB);
    else
        sm_log_fix_higher_fraction(state, out, SM_LOG_GIB - pool_bytes);
    sm_log_fix_smaller_weights(state, out);
    if (!sm_log_is_sglang(state) && !state->on_cpu)
        sm_log_fix_fewer_requests(out, sm_log_get_number(state, "max_num_seqs", 256));
}

static void fraction_too_low(const sm_log_state *state, diagnosis *out)
{
    sm_log_fix_fraction(state, out, "leave room for a KV pool", ceil(state->failure.figure[0] * 100 + 1) / 100);
    sm_log_fix_smaller_weights(state, out);
}

static void pool_too_small(const sm_log_state *state, diagnosis *out)
{
    const double *figure = state->failure.figure; /* tokens, GiB needed, GiB available, tokens that fit */
    double tokens = isnan(figure[3]) ? floor(figure[0] * figure[2] / figure[1] / 256) * 256 : figure[3];
    sm_log_fix_context(state, out, "the longest context that the pool holds", tokens);
    if (state->on_cpu || *sm_log_get(state, "kv_cache_memory_bytes")) {
        sm_log_fix_cpu_pool(out, (floor(figure[1]) + 1) * SM_LOG_GIB);
        return;
    }
    sm_log_fix_higher_fraction(state, out, (figure[1] - figure[2]) * SM_LOG_GIB);
    if (figure[1] < 2 * figure[2] && !strstr(sm_log_get(state, "kv_cache_dtype"), "fp"))
        sm_log_offer(out, "smaller_cache", "halve the KV cache", "--kv-cache-dtype fp8");
    sm_log_fix_more_gpus(state, out);
}

static void pool_tokens_too_few(const sm_log_state *state, diagnosis *out)
{
    sm_log_fix_context(state, out, "the longest context that the pool holds", state->failure.figure[1]);
    sm_log_fix_higher_fraction(state, out, NAN);
}

static void state_blocks(const sm_log_state *state, diagnosis *out)
{
    sm_log_offer(out, "fewer_requests", "run no more requests at once than there are blocks", "--max-num-seqs %.0f",
                 state->failure.figure[1]);
}

static void state_pool(const sm_log_state *state, diagnosis *out)
{
    sm_log_offer(out, "fewer_requests", "keep state for fewer requests", "--max-running-requests %.0f",
                 fmax(floor(sm_log_get_number(state, "max_running_requests", 32) / 2), 1));
    sm_log_fix_higher_fraction(state, out, NAN);
    sm_log_fix_more_gpus(state, out);
}

static void context_too_long(const sm_log_state *state, diagnosis *out)
{
    sm_log_fix_context(state, out, "the longest context that the model was made for", state->failure.figure[1]);
}

static void batch_too_small(const sm_log_state *state, diagnosis *out)
{
    sm_log_offer(out, "larger_batch", "the least that the engine accepts", "--max-num-batched-tokens %.0f",
                 state->failure.figure[1]);
}

static double pipeline_size(const sm_log_state *state)
{
    return sm_log_get_number(state, sm_log_is_sglang(state) ? "pp_size" : "pipeline_parallel_size", 1);
}

static void not_divisible(const sm_log_state *state, diagnosis *out)
{
    double whole = state->failure.figure[0];
    double ranks = fmin(isnan(whole) ? sm_log_parallel_size(state) : state->failure.figure[1], 1024);
    char words[120];
    snprintf(words, sizeof words, "%s cannot be split over a tensor parallel size of %.0f",
             state->failure.vocabulary ? "the vocabulary" : "the model", ranks);
    lead(state, out, words);
    /* The heads and the widths must divide too, and a power of two nearly always divides them. */
    unsigned fewer = 1;
    while (2 * fewer < ranks && (isnan(whole) || fmod(whole, 2 * fewer) == 0))
        fewer *= 2;
    sm_log_offer(out, "tensor_parallel", "a size that divides it", "%s %u", sm_log_parallel_flag(state), fewer);
    if (ranks >= 2)
        sm_log_offer(out, "pipeline_parallel", "use the same GPUs, with whole layers on each", "%s 1 %s %.0f",
                     sm_log_parallel_flag(state), sm_log_is_sglang(state) ? "--pp-size" : "--pipeline-parallel-size",
                     ranks * pipeline_size(state));
}

static void too_few_gpus(const sm_log_state *state, diagnosis *out)
{
    double present = state->failure.figure[1];
    double replicas = sm_log_get_number(state, "data_parallel_size", 1);
    if (strstr(state->failure.words, "local rank") && isnan(present)) /* the first rank that has no GPU */
        present = state->failure.figure[0];
    if (replicas > 1 && present >= sm_log_parallel_size(state) * pipeline_size(state))
        sm_log_offer(out, "data_parallel", "run as many replicas as the GPUs hold", "--data-parallel-size %.0f",
                     floor(present / sm_log_parallel_size(state) / pipeline_size(state)));
    if (present >= 1 && present < sm_log_parallel_size(state))
        sm_log_offer(out, "tensor_parallel", "use the GPUs that there are", "%s %.0f", sm_log_parallel_flag(state),
                     exp2(floor(log2(present))));
    sm_log_advise(out, "visible_gpus",
                  "let the process see more GPUs: check CUDA_VISIBLE_DEVICES and the container's --gpus");
}

static void no_bfloat16(const sm_log_state *state, diagnosis *out)
{
    (void)state;
    sm_log_offer(out, "dtype", "this GPU has float16", "--dtype half");
}

static void no_pipeline(const sm_log_state *state, diagnosis *out)
{
    const char *flag = sm_log_is_sglang(state) ? "--pp-size" : "--pipeline-parallel-size";
    sm_log_offer(out, "tensor_parallel", "split each layer over the GPUs instead", "%s 1 %s %.0f", flag,
                 sm_log_parallel_flag(state), sm_log_parallel_size(state) * pipeline_size(state));
}

/* The message names the type that is refused first. */
static void other_dtype(const sm_log_state *state, diagnosis *out)
{
    const char *named = strstr(state->failure.words, "float16");
    bool refuses_half = named && (named == state->failure.words || named[-1] != 'b');
    bool takes_bfloat16 =
        refuses_half || (!strstr(state->failure.words, "bfloat16 is not") && named && named[-1] == 'b');
    sm_log_offer(out, "dtype", "a type that the model and its kernels support", "--dtype %s",
                 takes_bfloat16 ? "bfloat16" : "float16");
}

static void no_fp8_cache(const sm_log_state *state, diagnosis *out)
{
    if (strstr(sm_log_get(state, "kv_cache_dtype"), "fp8"))
        sm_log_offer(out, "cache_type", "keep the cache in the model's own type", "--kv-cache-dtype auto");
    sm_log_advise(out, "gpu_unsupported", "FP8 kernels need compute capability 8.9; use another quantisation or GPU");
}

static void no_compiler(const sm_log_state *state, diagnosis *out)
{
    sm_log_advise(out, "compiler", "install the compiler: the engine builds kernels as it starts");
    if (state->engine == SM_LOG_VLLM && state->on_cpu)
        sm_log_offer(out, "no_graphs", "do not compile the model, at some cost in speed", "--enforce-eager");
}

static void too_many_slots(const sm_log_state *state, diagnosis *out)
{
    sm_log_offer(out, "fewer_requests", "the most slots that this build has", "--parallel %.0f",
                 state->failure.figure[0]);
}

static void cache_needs_flash(const sm_log_state *state, diagnosis *out)
{
    (void)state;
    sm_log_offer(out, "flash_attention", "a quantised V cache needs it", "--flash-attn on");
    sm_log_offer(out, "cache_type", "leave the V cache as it is", "--cache-type-v f16");
}

static void cache_type(const sm_log_state *state, diagnosis *out)
{
    (void)state;
    sm_log_offer(out, "cache_type", "this model's heads cannot be quantised in blocks",
                 "--cache-type-k f16 --cache-type-v f16");
}

static void remote_code(const sm_log_state *state, diagnosis *out)
{
    (void)state;
    sm_log_offer(out, "trust_remote_code", "run the code in the model's repository, if you trust it",
                 "--trust-remote-code");
}

static void port_in_use(const sm_log_state *state, diagnosis *out)
{
    double usual = state->engine == SM_LOG_LLAMACPP ? 8080 : sm_log_is_sglang(state) ? 30000 : 8000;
    double port = isnan(state->failure.figure[0]) ? sm_log_get_number(state, "port", usual) : state->failure.figure[0];
    sm_log_offer(out, "port", "take another port, or stop the server that has this one", "--port %.0f",
                 fmod(port, 65535) + 1);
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
    [SM_CAUSE_CONTEXT_TOO_LONG] = {"beyond_model_length", context_too_long},
    [SM_CAUSE_BATCH_TOO_SMALL] = {"batch_too_small", batch_too_small},
    [SM_CAUSE_NOT_DIVISIBLE] = {"not_divisible", not_divisible},
    [SM_CAUSE_TOO_FEW_GPUS] = {"too_few_gpus", too_few_gpus},
    [SM_CAUSE_NO_DEVICE] = {"no_device", .advice = "check the driver with nvidia-smi, and that a container is given the GPUs (--gpus all)"},
    [SM_CAUSE_NO_BFLOAT16] = {"unsupported_dtype", no_bfloat16},
    [SM_CAUSE_DTYPE] = {"unsupported_dtype", other_dtype},
    [SM_CAUSE_QUANTIZATION] = {"quantization_mismatch", .advice = "leave --quantization out: the checkpoint says how it is quantised"},
    [SM_CAUSE_NO_FP8_CACHE] = {"gpu_unsupported", no_fp8_cache},
    [SM_CAUSE_NO_PIPELINE] = {"unsupported_parallelism", no_pipeline},
    [SM_CAUSE_NO_COMPILER] = {"no_compiler", no_compiler},
    [SM_CAUSE_TOO_MANY_SLOTS] = {"too_many_sequences", too_many_slots},
    [SM_CAUSE_COMPANION] = {"wrong_companion", .advice = "give a projector or a draft model that was made for this model, or none"},
    [SM_CAUSE_TEMPLATE] = {"bad_flag", .advice = "give a template that this build supports, or leave --chat-template out"},
    [SM_CAUSE_COLLECTIVE] = {"collective_failed", .lead = "the GPUs cannot talk to each other",
        .advice = "set NCCL_DEBUG=INFO to see why; in a container, first enlarge /dev/shm (docker run --ipc=host)"},
    [SM_CAUSE_STOPPED] = {"interrupted", .lead = "the server was told to stop before it was ready",
        .advice = "if that was not you, give it more time: in Kubernetes, a startupProbe with a higher failureThreshold"},
    [SM_CAUSE_READY_TIMEOUT] = {"timeout", .advice = "set VLLM_ENGINE_READY_TIMEOUT_S to more seconds"},
    [SM_CAUSE_GPU_TOO_OLD] = {"gpu_unsupported", .advice = "use a quantisation, and a build of the engine, made for this GPU"},
    [SM_CAUSE_CACHE_NEEDS_FLASH] = {"needs_flash_attention", cache_needs_flash},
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
        sm_log_advise(out, out->code, causes[cause].advice);
}
