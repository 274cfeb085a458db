/* Reading a pasted launch line: variables, a wrapper such as `docker run`, the engine's program and its words. */
#ifndef SM_PLAN_LAUNCH_H
#define SM_PLAN_LAUNCH_H

#include "base/words.h"

typedef struct sm_launch {
    const char *engine;  /* the engine's name; NULL until one is recognised */
    char version[32];    /* from an image's tag, or "" */
    size_t visible_gpus; /* from `docker run --gpus` or CUDA_VISIBLE_DEVICES; 0 when the line does not say */
    char devices[128];   /* their numbers or ids, with commas between; "" when the line gives none */
    bool hides_gpus;     /* CUDA_VISIBLE_DEVICES is empty or -1 */
    sm_words words;      /* those that the engine's program gets */
    sm_words variables;  /* NAME=value */
    sm_words mounts;     /* HOST:CONTAINER */
} sm_launch;

/* `line` is the words after "--"; a single word is split first. Free `launch` even on failure. */
sm_status sm_launch_read(const sm_words *line, sm_launch *launch, sm_error *error);

/* Writes to `out` where a path of the container lies on this machine; a path outside every mount stays as it is. */
void sm_launch_host_path(const sm_launch *launch, const char *path, sm_buf *out);

void sm_launch_free(sm_launch *launch);

#endif
