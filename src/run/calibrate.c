/* What the rules missed in the nearest runs, they most likely miss in this plan too. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/file.h"
#include "base/text.h"
#include "run/compare.h"
#include "run/record.h"
#include "run/replan.h"
#include "servemem/run.h"

enum { CORRECTIONS = SM_CORRECT_READY + 1 };

/* From the nearest. Only the nearest runs that show a correction are used for it. */
typedef enum { SAME_SETUP, SAME_MODEL_AND_GPU, SAME_GPU, SAME_MODEL, UNLIKE } likeness;

typedef struct {
    likeness likeness;
    double *missed_bytes;
    size_t count;
} evidence;

typedef struct {
    const sm_doc *plan; /* uncorrected */
    const sm_model *model;
    sm_replanner replanner;
    evidence evidence[CORRECTIONS];
} calibration;

/* A Hub id and a folder of that name are one model. */
static bool is_same_model(const char *a, const char *b)
{
    size_t sizes[] = {strlen(a), strlen(b)};
    sizes[0] -= sizes[0] && a[sizes[0] - 1] == '/';
    sizes[1] -= sizes[1] && b[sizes[1] - 1] == '/';
    const char *names[] = {memrchr(a, '/', sizes[0]), memrchr(b, '/', sizes[1])};
    names[0] = names[0] ? names[0] + 1 : a;
    names[1] = names[1] ? names[1] + 1 : b;
    size_t size = (size_t)(a + sizes[0] - names[0]);
    return size && size == (size_t)(b + sizes[1] - names[1]) && !strncasecmp(names[0], names[1], size);
}

static bool agree(const sm_doc *a, const sm_doc *b, const char *path, double share)
{
    return fabs(sm_doc_real(a, path) - sm_doc_real(b, path)) <= share * sm_doc_real(a, path);
}

static bool have_same_text(const sm_doc *a, const sm_doc *b, const char *path)
{
    return !strcasecmp(sm_record_text(a, path), sm_record_text(b, path));
}

static likeness likeness_of(const sm_doc *plan, const sm_doc *theirs, bool has_model)
{
    bool has_gpu = have_same_text(plan, theirs, "gpu.name") && agree(plan, theirs, "gpu.count", 0);
    if (!have_same_text(plan, theirs, "engine.name") ||
        !sm_doc_u64(plan, "gpu.count") != !sm_doc_u64(theirs, "gpu.count"))
        return UNLIKE;
    if (!has_gpu)
        return has_model ? SAME_MODEL : UNLIKE;
    if (!has_model)
        return SAME_GPU;
    return json_object_equal((json_object *)sm_doc_at(plan, "settings"), (json_object *)sm_doc_at(theirs, "settings"))
               ? SAME_SETUP
               : SAME_MODEL_AND_GPU;
}

static void weigh(evidence *so_far, likeness near, double missed_bytes)
{
    if (isnan(missed_bytes) || near > so_far->likeness)
        return;
    if (near < so_far->likeness)
        *so_far = (evidence){near, so_far->missed_bytes, 0};
    so_far->missed_bytes[so_far->count++] = missed_bytes;
}

static double missed(const sm_doc *run, const sm_doc *plan, const char *key)
{
    return sm_compare_bytes(run, key) - sm_compare_bytes(plan, key);
}

static double or_zero(double value)
{
    return isnan(value) ? 0 : value;
}

static void weigh_run(calibration *all, const sm_doc *run, const sm_doc *theirs, likeness near)
{
    double weights = missed(run, theirs, "weights_bytes");
    double pool = missed(run, theirs, "kv_pool_bytes");
    /* Another model, cast or split says nothing of these weights. */
    if (near != SAME_GPU && agree(all->plan, theirs, "memory.weights_bytes", 0.01))
        weigh(&all->evidence[SM_CORRECT_WEIGHTS], near, weights);
    /* The context, the kernels and the batch defaults come with the GPU. */
    if (near == SAME_MODEL)
        return;
    /* A pool that the flags fix, or that nothing is left for, shows nothing of the reserve. */
    bool is_sized = sm_doc_u64(theirs, "kv.pool_low_bytes") < sm_doc_u64(theirs, "kv.pool_high_bytes") &&
                    sm_doc_u64(run, "memory.kv_pool_bytes") && sm_doc_u64(theirs, "memory.kv_pool_bytes");
    if (is_sized)
        weigh(&all->evidence[SM_CORRECT_RESERVE], near, -pool - or_zero(weights));
    if (sm_doc_u64(run, "memory.ready_bytes") && sm_doc_bool(run, "fits"))
        weigh(&all->evidence[SM_CORRECT_READY], near, missed(run, theirs, "ready_bytes") - or_zero(weights) - or_zero(pool));
}

static sm_status consider(calibration *all, const sm_doc *run, sm_error *error)
{
    if (sm_doc_at(run, "engine.name") && !have_same_text(all->plan, run, "engine.name"))
        return SM_OK;
    bool has_model = is_same_model(sm_record_text(all->plan, "model.id"), sm_record_text(run, "model.id"));
    /* The logs of vLLM and SGLang name no GPU: it is this one unless the memory says otherwise. */
    bool may_have_gpu = !sm_doc_at(run, "gpu.total_bytes") || agree(all->plan, run, "gpu.total_bytes", 0.02);
    all->replanner.gpu = may_have_gpu && sm_doc_u64(all->plan, "gpu.count") ? sm_doc_string(all->plan, "gpu.name") : NULL;
    sm_doc *theirs = NULL;
    sm_status status = sm_replan(&all->replanner, run, has_model ? all->model : NULL, &theirs, NULL);
    if (status == SM_ERROR_MEMORY)
        return sm_fail_memory(error);
    likeness near = status == SM_OK ? likeness_of(all->plan, theirs, has_model) : UNLIKE;
    if (near != UNLIKE)
        weigh_run(all, run, theirs, near);
    sm_doc_free(theirs);
    return SM_OK;
}

static sm_status apply(calibration *all, sm_request *request, const char *path, size_t run_count, sm_error *error)
{
    static const char *const subjects[] = {"weights", "memory held back from the pool", "other memory when ready"};
    static const char *const sources[] = {"of this set-up", "of this model on this GPU", "of other models on this GPU",
                                          "of this model on other hardware"};
    sm_buf message = {0};
    for (size_t i = 0; i < CORRECTIONS; i++) {
        evidence *found = &all->evidence[i];
        if (!found->count)
            continue;
        double bytes = sm_compare_middle(found->missed_bytes, found->count);
        sm_request_correct(request, (sm_correction)i, llround(bytes));
        if (!message.size)
            sm_buf_printf(&message, "calibrated by the median miss of the nearest runs in %s", sm_base_name(path));
        sm_buf_printf(&message, "; %s %c%s (%zu run%s %s)", subjects[i], bytes < 0 ? '-' : '+',
                      sm_size_text(sm_from_real(fabs(bytes))).text, found->count, found->count == 1 ? "" : "s",
                      sources[found->likeness]);
    }
    const char *code = message.size ? "calibrated" : "not_calibrated";
    if (!message.size)
        sm_buf_printf(&message,
                      "not calibrated: none of the %zu runs in %s has figures for this engine on this GPU or with this "
                      "model; `servemem validate` shows which can be planned",
                      run_count, sm_base_name(path));
    sm_status status = message.failed ? sm_fail_memory(error) : sm_request_assume(request, code, message.data, error);
    sm_buf_free(&message);
    return status;
}

static sm_status calibrate(sm_request *request, const sm_doc *plan, const sm_doc *runs, const char *path,
                           sm_error *error)
{
    size_t count = sm_doc_count(runs);
    calibration all = {.plan = plan, .replanner.stays_local = true};
    SM_TRY(sm_request_model(request, &all.model, error));
    double *room = calloc(count * CORRECTIONS + 1, sizeof *room);
    if (!room)
        return sm_fail_memory(error);
    for (size_t i = 0; i < CORRECTIONS; i++)
        all.evidence[i] = (evidence){UNLIKE, room + i * count, 0};
    sm_status status = SM_OK;
    for (size_t i = 0; i < count && status == SM_OK; i++)
        status = consider(&all, sm_doc_item(runs, i), error);
    if (status == SM_OK)
        status = apply(&all, request, path, count, error);
    sm_replanner_free(&all.replanner);
    free(room);
    return status;
}

sm_status sm_request_calibrate(sm_request *request, const char *runs_path, sm_error *error)
{
    sm_doc *runs = NULL;
    sm_doc *plan = NULL;
    SM_TRY(sm_runs_read(1, &runs_path, &runs, error));
    sm_status status = sm_plan(request, &plan, error);
    if (status == SM_OK)
        status = calibrate(request, plan, runs, runs_path, error);
    sm_doc_free(plan);
    sm_doc_free(runs);
    return status;
}
