#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runs/html.h"
#include "runs/report_table.h"

static const sm_doc *member_of(const sm_doc *report, const sm_doc *group, size_t index)
{
    const sm_doc *place = sm_doc_item(sm_doc_at(group, "runs"), index);
    return place ? sm_doc_item(sm_doc_at(report, "runs"), sm_doc_u64(place, "")) : NULL;
}

static void print_table(FILE *out, const sm_doc *groups)
{
    cli_report_table table = cli_report_measure(groups);
    fputs("<div class=\"scroll\"><table><tr><th>Set-up</th>", out);
    for (size_t column = 0; column < CLI_REPORT_COLUMNS; column++)
        if (table.widths[column])
            cli_html(out, "<th>%s</th>", table.titles[column]);
    fputs("<th class=\"text\">Differences</th></tr>\n", out);
    for (size_t i = 0; i < sm_doc_count(groups); i++) {
        const sm_doc *group = sm_doc_item(groups, i);
        char *differences = cli_pairs_text(sm_doc_at(group, "differences"));
        cli_html(out, "<tr><td>%s</td>", sm_doc_string(group, "label"));
        for (size_t column = 0; column < CLI_REPORT_COLUMNS; column++)
            if (table.widths[column])
                cli_html(out, "<td>%s</td>", cli_report_cell(&table, group, column).text);
        cli_html(out, "<td class=\"text\">%s</td></tr>\n", differences);
        free(differences);
    }
    fputs("</table></div>\n", out);
}

static const struct {
    const char *path, *label;
} phases[] = {
    {"startup.phases.launch_s", "Launch"},
    {"startup.phases.weights_s", "Loading weights"},
    {"startup.phases.cache_s", "Compiling and sizing the cache"},
    {"startup.phases.warmup_s", "Warm-up"},
    {"startup.phases.server_s", "Starting the server"},
};

static void print_time_bar(FILE *out, const sm_doc *run, double full_s)
{
    cli_segment segments[CLI_COUNT(phases) + 1];
    double rest_s = sm_doc_real(run, "startup.ready_s");
    for (size_t i = 0; i < CLI_COUNT(phases); i++) {
        segments[i] =
            (cli_segment){phases[i].label, sm_doc_real(run, phases[i].path), (i + 3) % (CLI_HTML_COLOURS - 1)};
        rest_s -= segments[i].value;
    }
    segments[CLI_COUNT(phases)] = (cli_segment){"Not told apart", rest_s, CLI_HTML_COLOURS - 1};
    cli_html_bar(out, "", segments, CLI_COUNT(segments), full_s, true);
}

static void print_bars(FILE *out, const sm_doc *report, bool of_time)
{
    const sm_doc *groups = sm_doc_at(report, "groups");
    const sm_doc *runs = sm_doc_at(report, "runs");
    double full = 0;
    for (size_t i = 0; i < sm_doc_count(runs); i++)
        full = fmax(full, of_time ? sm_doc_real(sm_doc_item(runs, i), "startup.ready_s")
                                  : cli_html_memory_total(sm_doc_at(sm_doc_item(runs, i), "memory")));
    if (!(full > 0))
        return;
    fprintf(out, "<h2>%s</h2>\n<div>", of_time ? "Time to ready" : "Memory at ready");
    for (size_t i = 0; i < CLI_COUNT(phases) && of_time; i++)
        cli_html_key(out, (i + 3) % (CLI_HTML_COLOURS - 1), phases[i].label);
    if (of_time)
        cli_html_key(out, CLI_HTML_COLOURS - 1, "Not told apart");
    else
        cli_html_memory_keys(out);
    fputs("</div>\n", out);
    for (size_t i = 0; i < sm_doc_count(groups); i++) {
        const sm_doc *group = sm_doc_item(groups, i);
        const sm_doc *run;
        cli_html(out, "<div class=\"run\"><div>%s<small>%s</small></div><div>\n", sm_doc_string(group, "label"),
                 sm_doc_string(member_of(report, group, 0), "refusal.message"));
        for (size_t j = 0; (run = member_of(report, group, j)); j++) {
            if (of_time)
                print_time_bar(out, run, full);
            else
                cli_html_memory_bar(out, "", sm_doc_at(run, "memory"), full);
        }
        fputs("</div></div>\n", out);
    }
}

/* A sample of a series of the timeline, in seconds and GiB. */
static bool sample_of(const sm_doc *run, const char *series, size_t index, double *seconds, double *gib)
{
    const sm_doc *time = sm_doc_item(sm_doc_at(run, "timeline.t_s"), index);
    const sm_doc *bytes = sm_doc_item(sm_doc_at(sm_doc_at(run, "timeline"), series), index);
    *seconds = sm_doc_real(time, "");
    *gib = sm_doc_real(bytes, "") / CLI_GIB;
    return time && bytes && *seconds >= 0 && *seconds < 1e9 && *gib >= 0 && *gib < 1e9;
}

static size_t sample_count(const sm_doc *run)
{
    const sm_doc *times = sm_doc_at(run, "timeline.t_s");
    return sm_doc_type_of(times) == SM_DOC_ARRAY ? sm_doc_count(times) : 0;
}

static void print_curve(FILE *out, const cli_plot *plot, const sm_doc *run, const char *series, const sm_doc *group,
                        size_t colour)
{
    double ready_s = sm_doc_real(run, "startup.ready_s");
    double ready[] = {NAN, NAN};
    fprintf(out, "<g class=\"c%zu\">", colour % CLI_HTML_COLOURS);
    cli_html(out, "<title>%s</title><polyline class=\"curve\" points=\"", sm_doc_string(group, "label"));
    for (size_t i = 0; i < sample_count(run); i++) {
        double seconds;
        double gib;
        if (!sample_of(run, series, i, &seconds, &gib))
            continue;
        fprintf(out, "%.1f,%.1f ", cli_plot_x(plot, seconds), cli_plot_y(plot, gib));
        if (ready_s > 0 && seconds <= ready_s) {
            ready[0] = seconds;
            ready[1] = gib;
        }
    }
    fputs("\"/>", out);
    if (!isnan(ready[0]))
        fprintf(out, "<circle class=\"dot\" cx=\"%.1f\" cy=\"%.1f\" r=\"4.5\"/>", cli_plot_x(plot, ready[0]),
                cli_plot_y(plot, ready[1]));
    fputs("</g>\n", out);
}

static void print_timeline(FILE *out, const sm_doc *report, const char *series, const char *title)
{
    const sm_doc *groups = sm_doc_at(report, "groups");
    const sm_doc *runs = sm_doc_at(report, "runs");
    cli_plot plot = {.width = 1100, .height = 300, .x_title = "seconds since the launch", .y_title = "GiB"};
    for (size_t i = 0; i < sm_doc_count(runs); i++) {
        for (size_t j = 0; j < sample_count(sm_doc_item(runs, i)); j++) {
            double seconds;
            double gib;
            if (sample_of(sm_doc_item(runs, i), series, j, &seconds, &gib)) {
                plot.x_high = fmax(plot.x_high, seconds);
                plot.y_high = fmax(plot.y_high, gib);
            }
        }
    }
    if (!(plot.y_high > 0))
        return;
    fprintf(out, "<h2>%s over time</h2>\n<p>A dot marks when the server was ready.</p>\n<div>", title);
    for (size_t i = 0; i < sm_doc_count(groups); i++)
        if (sample_count(member_of(report, sm_doc_item(groups, i), 0)))
            cli_html_key(out, i, sm_doc_string(sm_doc_item(groups, i), "label"));
    fputs("</div>\n", out);
    cli_plot_begin(out, &plot);
    for (size_t i = 0; i < sm_doc_count(groups); i++) {
        const sm_doc *run;
        for (size_t j = 0; (run = member_of(report, sm_doc_item(groups, i), j)); j++)
            print_curve(out, &plot, run, series, sm_doc_item(groups, i), i);
    }
    fputs("</svg>\n", out);
}

void cli_report_html(FILE *out, const sm_doc *report)
{
    fputs("<p>Runs that repeat a set-up share a row, which has their medians.</p>\n", out);
    cli_html_warnings(out, report);
    print_table(out, sm_doc_at(report, "groups"));
    print_timeline(out, report, "device_bytes", "Device memory");
    print_timeline(out, report, "rss_bytes", "Resident memory (RSS)");
    print_timeline(out, report, "pss_bytes", "Proportional memory (PSS)");
    print_bars(out, report, true);
    print_bars(out, report, false);
}
