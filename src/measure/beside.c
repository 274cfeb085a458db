/* The plan that stands beside a measurement. It is made afterwards, when the engine has fetched the model. */
#include "base/arith.h"
#include "measure/record.h"
#include "run/replan.h"

void sm_measure_add_plan(const sm_attempt *attempt, sm_json *run)
{
    static const char *const kept[] = {"fits", "refusal", "memory", "kv", "warnings"};
    sm_json_add_null(run, run->root, "plan");
    bool knows_hardware =
        sm_doc_at(sm_doc_of(run->root), "gpu.name") || sm_doc_at(sm_doc_of(run->root), "gpu.total_bytes");
    if (!attempt->server.engine || !knows_hardware || run->failed)
        return;
    sm_error error;
    sm_doc *plan = NULL;
    sm_status status = sm_replan_command(sm_doc_of(run->root), &plan, &error);
    run->failed |= status == SM_ERROR_MEMORY;
    if (status != SM_OK) {
        sm_measure_warn(run, "no_plan", "there is no plan to compare with: %s", error.message);
        return;
    }
    json_object *summary = sm_json_add_object(run, run->root, "plan");
    for (size_t i = 0; i < SM_COUNT(kept); i++)
        sm_json_add_shared(run, summary, kept[i], sm_json_get(sm_json_of(plan), kept[i]));
    sm_doc_free(plan);
}
