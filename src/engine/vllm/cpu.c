/* The CPU backend (v1/worker/cpu_worker.py). */
#include "engine/vllm/vllm.h"

sm_status sm_vllm_plan_cpu(sm_vllm *vllm, const sm_vllm_cache *cache, sm_error *error)
{
    (void)vllm;
    (void)cache;
    return sm_fail(error, SM_ERROR_UNSUPPORTED, "vLLM's CPU backend is not modelled; name a GPU");
}
