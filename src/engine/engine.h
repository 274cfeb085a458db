/* An engine: its flags and its allocation rules. */
#ifndef SM_ENGINE_ENGINE_H
#define SM_ENGINE_ENGINE_H

#include "device/gpus.h"
#include "engine/args.h"
#include "engine/constants.h"
#include "engine/outcome.h"
#include "servemem/model.h"

/* What measured runs showed beyond the rules, on each device; see sm_correction in servemem/plan.h. */
typedef struct sm_corrections {
    int64_t weights_bytes, reserve_bytes, ready_bytes;
} sm_corrections;

typedef struct sm_engine_input {
    const sm_model *model;
    const sm_args *args;
    sm_hardware hardware;
    uint64_t release; /* SM_RELEASE of the engine; may lie outside the modelled range, which src/plan warns of */
    sm_constants constants;
    sm_corrections corrections;

    /* Opens a second model, such as a draft. The caller keeps it, so asking again costs nothing. */
    sm_status (*open_model)(void *context, const char *name, const sm_model **model, sm_error *error);
    void *context;
} sm_engine_input;

/* What advice and `fit` vary. A zero leaves the flags as they are. */
typedef struct sm_setup {
    uint64_t context_tokens; /* of one request */
    uint64_t concurrency;    /* let the engine run at least this many requests of that length at once */
    uint64_t tensor_parallel, pipeline_parallel;
    bool small_cache; /* the engine's 8-bit KV cache */
} sm_setup;

typedef struct sm_engine {
    const char *name;                            /* "vllm", "sglang", "llama.cpp" */
    const char *title;                           /* "vLLM" */
    const char *oldest_version, *newest_version; /* the modelled range; the newest is the default */

    /* Must have the flags that name the model (--model, --model-path, --hf-repo, --hf-file, --mmproj), --revision,
     * --hf-token and --config under those first spellings, where the engine has them: src/plan reads them. */
    const sm_flag *flags;
    const char *context_flag; /* the first spelling of the one that sets the context */

    /* A set-up that the engine would refuse is SM_OK with a refusal, and with every size that can be computed. A bad
     * flag value is SM_ERROR_USAGE. src/plan checks that there are enough GPUs for `device_count`, and the host's
     * bound. `fit` calls this thousands of times, so it does no I/O and takes well under a millisecond. */
    sm_status (*plan)(const sm_engine_input *input, sm_outcome *outcome, sm_error *error);

    /* Writes a set-up as this engine's flags, so that they plan the same on an open-ended number of GPUs. */
    void (*apply)(const sm_setup *setup, sm_args *args);
} sm_engine;

extern const sm_engine sm_engine_vllm, sm_engine_sglang, sm_engine_llamacpp;
extern const sm_engine *const sm_engines[]; /* ends with NULL */

/* Forgives case and punctuation ("llamacpp"); NULL for an unknown name. */
const sm_engine *sm_engine_find(const char *name);

#endif
