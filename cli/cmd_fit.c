#include <inttypes.h>

#include "planning.h"

enum { MOST_ROWS = 10, MOST_ROWS_A_COUNT = 4, MOST_GPUS = 256 };

static void print_variant(const sm_doc *setup)
{
    if (sm_doc_string(setup, "quantization")) {
        fputs(", ", stdout);
        cli_print_text(stdout, sm_doc_string(setup, "quantization"));
    }
    if (sm_doc_bool(setup, "small_cache"))
        fputs(", 8-bit cache", stdout);
}

static void print_load(const sm_doc *setup)
{
    uint64_t requests = sm_doc_u64(setup, "concurrency");
    printf("%s request%s of %s tokens", sm_count_text(requests).text, requests == 1 ? "" : "s",
           sm_count_text(sm_doc_u64(setup, "max_model_len")).text);
}

static void print_command(const sm_doc *setup)
{
    printf("\n      %s%s%s\n", cli_ansi(stdout, CLI_CYAN), sm_doc_string(setup, "command_line"),
           cli_ansi(stdout, CLI_PLAIN));
}

static void print_hardware(const sm_doc *setup)
{
    if (sm_doc_u64(setup, "gpu.count"))
        printf("%" PRIu64 " x %s", sm_doc_u64(setup, "gpu.count"), sm_doc_string(setup, "gpu.name"));
    else
        fputs("the CPU", stdout);
}

static void print_setup(const sm_doc *setup)
{
    printf("  %s", cli_ansi(stdout, CLI_BOLD));
    print_hardware(setup);
    fputs(cli_ansi(stdout, CLI_PLAIN), stdout);
    print_variant(setup);
    fputs(": ", stdout);
    print_load(setup);
    print_command(setup);
}

static void print_limit(const char *label, const sm_doc *setup)
{
    if (!setup)
        return;
    printf("  %s", label);
    print_variant(setup);
    fputs(": ", stdout);
    print_load(setup);
    print_command(setup);
}

static void print_limits(const sm_doc *limits, bool all)
{
    enum { MOST_LIMITS = 2 };
    if (!sm_doc_count(limits))
        return;
    printf("\n%sThe most on ", cli_ansi(stdout, CLI_BOLD));
    print_hardware(sm_doc_at(limits, "0.longest_context"));
    printf("%s\n", cli_ansi(stdout, CLI_PLAIN));
    for (size_t i = 0; i < sm_doc_count(limits) && (all || i < MOST_LIMITS); i++) {
        print_limit("Longest context", sm_doc_at(sm_doc_item(limits, i), "longest_context"));
        print_limit("Most requests", sm_doc_at(sm_doc_item(limits, i), "most_requests"));
    }
}

/* Rows of many small cards come first by size, and would crowd out the single large one. */
static size_t print_setups(const sm_doc *setups, bool all)
{
    unsigned char rows_by_count[MOST_GPUS + 1] = {0};
    size_t rows = 0;
    bool few = sm_doc_count(setups) <= MOST_ROWS;
    for (size_t i = 0; i < sm_doc_count(setups) && (all || rows < MOST_ROWS); i++) {
        const sm_doc *setup = sm_doc_item(setups, i);
        unsigned char *shown = &rows_by_count[sm_doc_u64(setup, "gpu.count") % sizeof rows_by_count];
        if (!all && !few && *shown == MOST_ROWS_A_COUNT)
            continue;
        print_setup(setup);
        ++*shown;
        rows++;
    }
    return rows;
}

static void print_fit(const sm_doc *fit, const cli_planning *options)
{
    const sm_doc *setups = sm_doc_at(fit, "setups");
    cli_print_subject(fit);
    fputs(": ", stdout);
    print_load(sm_doc_at(fit, "workload"));
    putchar('\n');
    print_limits(sm_doc_at(fit, "limits"), options->all);
    if (!sm_doc_count(setups)) {
        puts("\nNo set-up holds that.");
        if (sm_doc_at(fit, "refusal"))
            cli_print_wrapped(stdout, 0, sm_doc_string(fit, "refusal.message"));
        puts("Try other GPUs, smaller weights or a smaller workload; `servemem plan` has advice for one set-up.");
        return;
    }
    printf("\n%sSet-ups that hold it, smallest first%s\n", cli_ansi(stdout, CLI_BOLD), cli_ansi(stdout, CLI_PLAIN));
    size_t hidden = sm_doc_count(setups) - print_setups(setups, options->all);
    if (hidden)
        printf("  and %zu more with --all\n", hidden);
    cli_print_assumptions(fit, NULL);
}

static int run(int argc, char **argv)
{
    return cli_planning_run(argc, argv, sm_fit, print_fit);
}

const cli_command cli_command_fit = {
    "fit",
    2,
    "the smallest set-ups that hold a workload, with their launch lines",
    "usage: servemem fit MODEL [--max-model-len N] [--concurrency N] [options] [engine flags]\n"
    "\n"
    "Searches GPUs, their number, parallelism, the cache type and, in a GGUF repository, the\n"
    "quantisation. A set-up is listed when it holds the workload at the low end of its range.\n"
    "With --gpu it also gives the longest context and the most requests on that card.\n"
    "Exit status: 0 some set-up holds it, 1 none does, 2 bad input.\n"
    "\n"
    "  --max-model-len N       tokens in one request; by default the model's limit, or the card's\n"
    "  --concurrency N         requests of that length at once; by default 1\n"
    "  --all                   list every set-up, not only the first few\n" CLI_PLANNING_HELP,
    run,
};
