/* Models: read once, from headers alone, into a small description. */
#ifndef SERVEMEM_MODEL_H
#define SERVEMEM_MODEL_H

#include "doc.h"

typedef struct sm_model sm_model;

/* How to reach a model. NULL stands for the defaults, which come from the environment as in huggingface_hub. */
typedef struct sm_model_options sm_model_options;

SM_API sm_status sm_model_options_create(sm_model_options **options, sm_error *error);
/* Sets an option, or with NULL clears it:
 *   "revision"   a branch, tag or commit on the Hub
 *   "token"      in place of HF_TOKEN
 *   "file"       a file or folder in the repository, or the tag of a GGUF quantisation
 *   "projector"  a GGUF projector, as a path here or in the repository; "none" for none
 *   "format"     "safetensors" or "gguf", for a repository that has both */
SM_API sm_status sm_model_options_set(sm_model_options *options, const char *name, const char *value, sm_error *error);
SM_API void sm_model_options_on_progress(sm_model_options *options, sm_progress_fn progress, void *context);
SM_API void sm_model_options_free(sm_model_options *options);

/* `name` is a Hub id, a huggingface.co URL, a folder, a file, a saved description or a name from the catalog. */
SM_API sm_status sm_model_open(const char *name, const sm_model_options *options, sm_model **model, sm_error *error);

/* Writes the description, which sm_model_open reads back. */
SM_API sm_status sm_model_save(const sm_model *model, const char *path, sm_error *error);

SM_API void sm_model_free(sm_model *model);

#endif
