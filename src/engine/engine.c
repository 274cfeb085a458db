#include "engine/engine.h"

#include <string.h>

#include "base/text.h"

const sm_engine *const sm_engines[] = {
    &sm_engine_vllm,
    &sm_engine_sglang,
    &sm_engine_llamacpp,
    NULL,
};

const sm_engine *sm_engine_find(const char *name)
{
    char wanted[32];
    sm_text_fold(name, wanted, sizeof wanted);
    for (const sm_engine *const *engine = sm_engines; *engine; engine++) {
        char known[32];
        sm_text_fold((*engine)->name, known, sizeof known);
        if (!strcmp(known, wanted))
            return *engine;
    }
    return NULL;
}
