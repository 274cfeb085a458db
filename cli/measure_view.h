/* How `servemem measure` shows its runs. */
#ifndef CLI_MEASURE_VIEW_H
#define CLI_MEASURE_VIEW_H

#include "cli.h"

typedef struct {
    char tag[64];
    size_t count;
    double total_s, least_s, most_s;
    uint64_t peak_bytes;
} measure_group;

/* The completed runs by combination, for the table after a series. Start with {0}. */
typedef struct {
    measure_group *groups;
    size_t count, runs;
} measure_summary;

void measure_print_run(const sm_doc *run, size_t number, size_t total, measure_summary *summary);

/* To standard error: the warnings, and with `with_refusal` why the run did not complete. */
void measure_print_problems(const sm_doc *run, bool with_refusal);

/* Prints nothing for a single run. Frees the summary. */
void measure_print_summary(measure_summary *summary);

#endif
