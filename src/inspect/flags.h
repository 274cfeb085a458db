/* hf-mem's command lines, read as Python's argparse reads them: unique prefixes, "--flag=value" and "-ovalue". */
#ifndef SM_INSPECT_FLAGS_H
#define SM_INSPECT_FLAGS_H

#include "base/error.h"

typedef enum sm_inspect_flag {
    /* Both releases. */
    SM_INSPECT_REVISION,
    SM_INSPECT_TOKEN,
    SM_INSPECT_MAX_MODEL_LEN,
    SM_INSPECT_BATCH_SIZE,
    SM_INSPECT_KV_CACHE_DTYPE,
    /* 0.5 alone. */
    SM_INSPECT_MODEL_ID,
    SM_INSPECT_GGUF_FILE,
    SM_INSPECT_EXPERIMENTAL,
    SM_INSPECT_JSON_OUTPUT,
    SM_INSPECT_DETAILS,
    SM_INSPECT_IGNORE_TABLE_WIDTH,
    /* 1.0 alone. */
    SM_INSPECT_MODEL,
    SM_INSPECT_FILE,
    SM_INSPECT_FORMAT,
    SM_INSPECT_CTX_SIZE,
    SM_INSPECT_CACHE_TYPE_K,
    SM_INSPECT_CACHE_TYPE_V,
    SM_INSPECT_ENGINE,
    SM_INSPECT_GPU_MEMORY,
    SM_INSPECT_GPU_TYPE,
    SM_INSPECT_UTILIZATION,
    SM_INSPECT_BATCHED_TOKENS,
    SM_INSPECT_MAX_NUM_SEQS,
    SM_INSPECT_DTYPE,
    SM_INSPECT_STATIC_FRACTION,
    SM_INSPECT_WINDOW_RATIO,
    SM_INSPECT_OUTPUT,
    SM_INSPECT_FULL_WINDOW,
    SM_INSPECT_LANGUAGE_MODEL_ONLY,
    SM_INSPECT_TEXT_ONLY,
    SM_INSPECT_NO_MMPROJ,
    SM_INSPECT_COLOR,
    /* Ours, which cannot be shortened and so take no prefix from hf-mem's. */
    SM_INSPECT_JSON,
    SM_INSPECT_GPU,
    SM_INSPECT_ENGINE_VERSION,
    SM_INSPECT_FLAG_COUNT
} sm_inspect_flag;

typedef struct sm_inspect_flags {
    const char *values[SM_INSPECT_FLAG_COUNT]; /* the last one given; "" for a switch; NULL when absent */
    const char *positional;
    bool has_legacy_flag;
} sm_inspect_flags;

sm_status sm_inspect_flags_read(size_t count, const char *const *words, sm_inspect_flags *flags, sm_error *error);

/* The flag's first spelling. */
const char *sm_inspect_flag_name(sm_inspect_flag flag);

#endif
