/* --vary NAME=a,b: a flag or a variable that takes each of its values in turn. */
#ifndef SM_MEASURE_VARY_H
#define SM_MEASURE_VARY_H

#include "base/words.h"

typedef struct {
    sm_buf name; /* "--max-model-len", "-c" or "VLLM_CPU_KVCACHE_SPACE" */
    sm_words values;
} sm_vary;

/* `vary` starts as {0}. Call sm_vary_free whatever this returns. */
sm_status sm_vary_parse(sm_vary *vary, const char *text, sm_error *error);

static inline bool sm_vary_is_flag(const sm_vary *vary)
{
    return vary->name.data[0] == '-';
}

/* Puts the flag with this value in place of every use of it in `command`. An empty value leaves it out. */
void sm_vary_apply_flag(const sm_vary *vary, const char *value, sm_words *command);

void sm_vary_free(sm_vary *vary);

#endif
