/* The two forms in which hf-mem's runs were published, with our estimates added. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "runs/runs.h"

typedef struct {
    const char *name, *path; /* the path is within an entry of `runs` or `skipped` */
} field;

static const field wide[] = {
    {"run_id", "id"},
    {"engine", "run.engine.name"},
    {"model", "run.model.id"},
    {"hardware", "run.gpu.name"},
    {"config", "run.config"},
    {"max_model_len", "run.settings.max_model_len"},
    {"weights_reported_bytes", "run.memory.weights_bytes"},
    {"kv_pool_reported_bytes", "run.memory.kv_pool_bytes"},
    {"recurrent_state_reported_bytes", "run.memory.recurrent_state_bytes"},
    {"other_device_memory_residual_bytes", "other_bytes.measured"},
    {"device_ready_bytes", "run.memory.ready_bytes"},
    {"device_text_bytes", "run.memory.after_text_bytes"},
    {"device_probe_bytes", "run.memory.after_probe_bytes"},
    {"estimate_error", "run.hf_mem.error"},
    {"estimation_assumptions", "run.hf_mem.assumptions"},
    {"hf_mem_version", "run.hf_mem.version"},
    {"hf_mem_model_revision", "run.hf_mem.model_revision"},
    {"hf_mem_weights_bytes", "run.hf_mem.weights_bytes"},
    {"hf_mem_offloaded_bytes", "run.hf_mem.offloaded_bytes"},
    {"hf_mem_requested_kv_bytes", "run.hf_mem.requested_kv_bytes"},
    {"hf_mem_overhead_bytes", "run.hf_mem.overhead_bytes"},
    {"hf_mem_requested_total_bytes", "run.hf_mem.requested_total_bytes"},
    {"hf_mem_requested_batch_size", "run.hf_mem.requested_batch_size"},
    {"hf_mem_overhead_activations_bytes", "run.hf_mem.overhead_activations_bytes"},
    {"hf_mem_overhead_encoder_bytes", "run.hf_mem.overhead_encoder_bytes"},
    {"hf_mem_overhead_graphs_bytes", "run.hf_mem.overhead_graphs_bytes"},
    {"hf_mem_overhead_runtime_bytes", "run.hf_mem.overhead_runtime_bytes"},
    {"servemem_engine_version", "run.engine.version"},
    {"servemem_gpu_total_bytes", "run.gpu.total_bytes"},
    {"servemem_flags", "flags"},
    {"servemem_outcome", "run.outcome"},
    {"servemem_fits", "plan.fits"},
    {"servemem_weights_bytes", "plan.memory.weights_bytes"},
    {"servemem_kv_pool_bytes", "plan.memory.kv_pool_bytes"},
    {"servemem_kv_pool_low_bytes", "plan.kv.pool_low_bytes"},
    {"servemem_kv_pool_high_bytes", "plan.kv.pool_high_bytes"},
    {"servemem_recurrent_state_bytes", "plan.memory.recurrent_state_bytes"},
    {"servemem_other_bytes", "other_bytes.predicted"},
    {"servemem_ready_bytes", "plan.memory.ready_bytes"},
    {"servemem_peak_bytes", "plan.memory.peak_bytes"},
    {"servemem_error", "reason"},
};

#define ON_DEVICE "device_0_ready_cache_pool"
#define REQUESTED "estimated,batch_1_requested_context_all_weights"

static const struct {
    const char *source_and_component, *path, *kind_and_scope;
} components[] = {
    {"runtime,weights_reported", "run.memory.weights_bytes", "engine_reported," ON_DEVICE},
    {"runtime,kv_pool_reported", "run.memory.kv_pool_bytes", "engine_reported," ON_DEVICE},
    {"runtime,recurrent_state_reported", "run.memory.recurrent_state_bytes", "engine_reported," ON_DEVICE},
    {"runtime,other_device_memory_residual", "other_bytes.measured", "derived_residual," ON_DEVICE},
    {"hf-mem,weights", "run.hf_mem.weights_bytes", REQUESTED},
    {"hf-mem,requested_kv", "run.hf_mem.requested_kv_bytes", REQUESTED},
    {"hf-mem,overhead", "run.hf_mem.overhead_bytes", REQUESTED},
    {"servemem,weights", "plan.memory.weights_bytes", "estimated," ON_DEVICE},
    {"servemem,kv_pool", "plan.memory.kv_pool_bytes", "estimated," ON_DEVICE},
    {"servemem,recurrent_state", "errors.recurrent_state.predicted", "estimated," ON_DEVICE},
    {"servemem,other_device_memory", "other_bytes.predicted", "estimated," ON_DEVICE},
};

/* An apostrophe keeps a spreadsheet from running the text as a formula. A semicolon is quoted too, since it divides
 * cells in many locales. */
static void print_text(const char *text)
{
    char *plain = strdup(text);
    if (!plain)
        return;
    sm_text_make_printable(plain);
    const char *start = plain + strspn(plain, " ");
    bool is_quoted = strpbrk(start, ",;\"");
    printf("%s%s", is_quoted ? "\"" : "", *start && strchr("=+-@", *start) ? "'" : "");
    for (const char *at = start; *at; at++)
        printf("%s%c", *at == '"' ? "\"" : "", *at);
    printf("%s", is_quoted ? "\"" : "");
    free(plain);
}

static void print_value(const sm_doc *value)
{
    sm_doc_type type = sm_doc_type_of(value);
    if (type == SM_DOC_STRING)
        print_text(sm_doc_string(value, ""));
    else if (type == SM_DOC_BOOL)
        fputs(sm_doc_bool(value, "") ? "true" : "false", stdout);
    else if (type == SM_DOC_INTEGER || type == SM_DOC_REAL)
        printf("%" PRId64, sm_doc_i64(value, ""));
}

static void print_wide(const sm_doc *entry)
{
    for (size_t i = 0; i < CLI_COUNT(wide); i++) {
        if (entry)
            print_value(sm_doc_at(entry, wide[i].path));
        else
            fputs(wide[i].name, stdout);
        putchar(i + 1 < CLI_COUNT(wide) ? ',' : '\n');
    }
}

static void print_long(const sm_doc *entry)
{
    if (!entry)
        puts("run_id,engine,model,source,component,bytes,kind,scope");
    for (size_t i = 0; i < CLI_COUNT(components); i++) {
        const sm_doc *bytes = sm_doc_at(entry, components[i].path);
        if (!bytes)
            continue;
        for (size_t column = 0; column < 3; column++) {
            print_value(sm_doc_at(entry, wide[column].path));
            putchar(',');
        }
        printf("%s,%" PRId64 ",%s\n", components[i].source_and_component, sm_doc_i64(bytes, ""),
               components[i].kind_and_scope);
    }
}

void cli_validation_csv(const sm_doc *validation, bool is_long)
{
    void (*print)(const sm_doc *) = is_long ? print_long : print_wide;
    const sm_doc *lists[] = {sm_doc_at(validation, "runs"), sm_doc_at(validation, "skipped")};
    size_t taken[] = {0, 0};
    print(NULL);
    for (size_t index = 0; index < sm_doc_count(lists[0]) + sm_doc_count(lists[1]); index++) {
        const sm_doc *planned = sm_doc_item(lists[0], taken[0]);
        size_t from = !planned || sm_doc_u64(planned, "index") != index;
        const sm_doc *entry = sm_doc_item(lists[from], taken[from]++);
        if (!sm_doc_at(entry, "run.problem"))
            print(entry);
    }
}
