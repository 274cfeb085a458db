/* Small YAML files, read with libyaml into JSON values. */
#ifndef SM_BASE_YAML_H
#define SM_BASE_YAML_H

#include "base/json.h"

enum { SM_YAML_MAX_BYTES = 256 * 1024, SM_YAML_MAX_NODES = 20000 };

/* The first document, in any encoding that sm_text_decode reads. Plain scalars become booleans, nulls and numbers
 * as in YAML 1.1. An empty document gives NULL. Release the result with json_object_put. */
sm_status sm_yaml_parse(const void *bytes, size_t size, const char *what, json_object **value, sm_error *error);

#endif
