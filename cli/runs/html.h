/* A page that needs nothing else: no script, no font, no request. Plots are inline SVG. */
#ifndef CLI_RUNS_HTML_H
#define CLI_RUNS_HTML_H

#include "runs/runs.h"

enum { CLI_HTML_COLOURS = 8 }; /* the classes c0 to c7 set the colour that marks are drawn in */

/* Like fprintf, but for %s alone, and each argument is escaped. NULL prints nothing. */
void cli_html(FILE *out, const char *format, ...) __attribute__((format(printf, 2, 3)));

void cli_html_warnings(FILE *out, const sm_doc *doc);
void cli_html_key(FILE *out, size_t colour, const char *label);

typedef struct cli_plot {
    double width, height;
    double x_low, x_high, y_low, y_high; /* widened to round figures by cli_plot_begin */
    const char *x_title, *y_title;
} cli_plot;

/* Opens an <svg> with its axes, which the caller closes. */
void cli_plot_begin(FILE *out, cli_plot *plot);
double cli_plot_x(const cli_plot *plot, double x);
double cli_plot_y(const cli_plot *plot, double y);

typedef struct cli_segment {
    const char *label;
    double value;
    size_t colour;
} cli_segment;

/* One stacked bar, in which `full` is the whole width, with its total in seconds or as a size. */
void cli_html_bar(FILE *out, const char *label, const cli_segment *segments, size_t count, double full, bool is_time);

/* The stacked bar of a run's or a plan's `memory`, its legend, and its length. */
void cli_html_memory_bar(FILE *out, const char *label, const sm_doc *memory, double full);
void cli_html_memory_keys(FILE *out);
double cli_html_memory_total(const sm_doc *memory);

#endif
