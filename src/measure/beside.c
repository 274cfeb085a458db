/* The plan that stands beside a measurement. It is made afterwards, when the engine has fetched the model. */
#include <inttypes.h>
#include <string.h>

#include "base/arith.h"
#include "base/units.h"
#include "measure/record.h"
#include "run/record.h"
#include "servemem/plan.h"

static void add_hardware(const sm_doc *run, sm_words *words)
{
    const sm_doc *devices = sm_doc_at(run, "devices");
    if (strcmp(sm_record_text(run, "gpu.name"), "none") == 0) {
        sm_words_add(words, "--gpu=none");
    } else if (sm_doc_at(run, "gpu.total_bytes") && !sm_doc_at(devices, "0.used_before_bytes")) {
        sm_words_addf(words, "--gpu-memory=%" PRIu64, sm_doc_u64(run, "gpu.total_bytes"));
    }
}

static sm_status make_plan(const sm_attempt *attempt, const sm_doc *run, sm_doc **plan, sm_error *error)
{
    sm_words words = {0};
    uint64_t release = 0;
    add_hardware(run, &words);
    if (sm_parse_release(sm_record_text(run, "engine.version"), &release))
        sm_words_addf(&words, "--engine-version=%s", sm_record_text(run, "engine.version"));
    sm_words_add(&words, "--");
    const sm_doc *command = sm_doc_at(run, "command");
    for (size_t i = 0; i < sm_doc_count(command); i++)
        sm_words_add(&words, sm_record_text(sm_doc_item(command, i), ""));
    (void)attempt;

    sm_request *request = NULL;
    sm_status status = words.failed ? sm_fail_memory(error) : sm_request_create(&request, error);
    if (status == SM_OK)
        status = sm_request_add_words(request, words.count, (const char *const *)words.items, error);
    if (status == SM_OK)
        status = sm_plan(request, plan, error);
    sm_request_free(request);
    sm_words_free(&words);
    return status;
}

void sm_measure_add_plan(const sm_attempt *attempt, sm_json *run)
{
    static const char *const kept[] = {"fits", "refusal", "memory", "kv", "warnings"};
    sm_json_add_null(run, run->root, "plan");
    if (!attempt->server.engine || run->failed)
        return;
    sm_error error;
    sm_doc *plan = NULL;
    sm_status status = make_plan(attempt, sm_doc_of(run->root), &plan, &error);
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
