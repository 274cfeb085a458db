/* Plans a model through the C library.
 *
 *     cc plan.c $(pkg-config --cflags --libs servemem) -o plan
 *     ./plan Qwen/Qwen3-8B h200
 */
#include <stdio.h>

#include <servemem/plan.h>

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("usage: plan MODEL GPU\n", stderr);
        return 2;
    }
    const char *words[] = {argv[1], "--gpu", argv[2], "--max-model-len", "8K"};
    sm_error error;
    sm_request *request = NULL;
    sm_doc *plan = NULL;
    if (sm_request_create(&request, &error) != SM_OK ||
        sm_request_add_words(request, sizeof words / sizeof *words, words, &error) != SM_OK ||
        sm_plan(request, &plan, &error) != SM_OK) {
        fprintf(stderr, "%s\n", error.message);
        sm_request_free(request);
        return 2;
    }

    bool fits = sm_doc_bool(plan, "fits");
    if (fits)
        printf("a pool of %s holds %.1f requests\n", sm_size_text(sm_doc_u64(plan, "memory.kv_pool_bytes")).text,
               sm_doc_real(plan, "kv.max_concurrency"));
    else
        puts(sm_doc_string(plan, "refusal.message"));
    sm_doc_free(plan);
    sm_request_free(request);
    return fits ? 0 : 1;
}
