/* Estimates in the JSON of hf-mem 1.0 and 0.5. Keys stand in hf-mem's order. */
#ifndef SM_INSPECT_SHAPES_H
#define SM_INSPECT_SHAPES_H

#include "base/json.h"
#include "inspect/estimate.h"

typedef struct sm_findings {
    const sm_inspect_options *options;
    const sm_contents *contents;
    sm_estimate *estimates; /* one for each variant */
    sm_notes warnings;
} sm_findings;

/* Each fills an empty object. */
void sm_shape_estimate(sm_json *json, json_object *out, const sm_findings *findings, const sm_estimate *estimate);
void sm_shape_listing(sm_json *json, json_object *out, const sm_findings *findings);
void sm_shape_legacy(sm_json *json, json_object *out, const sm_findings *findings, bool details);

#endif
