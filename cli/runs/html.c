#include "runs/html.h"

#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { LEFT = 52, RIGHT = 14, TOP = 10, BOTTOM = 40 };

/* The colours are Okabe and Ito's, which most colour-blind readers can tell apart. */
static const char style[] =
    ":root{color-scheme:light dark;--ink:#1b1f24;--dim:#636c76;--line:#dde2e8;--page:#fff;--card:#f6f8fa}\n"
    "@media(prefers-color-scheme:dark){:root{--ink:#e6edf3;--dim:#9aa4af;--line:#30363d;--page:#0d1117;--card:#161b22}}"
    "\n"
    "body{font:15px/1.45 system-ui,sans-serif;color:var(--ink);background:var(--page);max-width:1120px;"
    "margin:0 auto;padding:24px}\n"
    "h1{font-size:26px;margin:0 0 4px}h2{font-size:19px;margin:36px 0 6px}h3{font-size:15px;margin:22px 0 4px}\n"
    "p{color:var(--dim);margin:4px 0 10px}h3 small{font-weight:400;color:var(--dim);font-size:13px}\n"
    ".cards{display:flex;flex-wrap:wrap;gap:12px;margin:18px 0}\n"
    ".card{background:var(--card);border-radius:8px;padding:12px 16px;flex:1 1 170px;color:var(--dim);font-size:13px}\n"
    ".card b{display:block;font-size:23px;color:var(--ink)}\n"
    ".scroll{overflow-x:auto}table{border-collapse:collapse;width:100%;font-size:13.5px;"
    "font-variant-numeric:tabular-nums}\n"
    "th,td{text-align:right;padding:4px 10px;border-bottom:1px solid var(--line);white-space:nowrap}\n"
    "th{color:var(--dim);font-weight:500}th:first-child,td:first-child,.text{text-align:left}\n"
    "td.text{min-width:260px;white-space:normal;overflow-wrap:anywhere}.even{table-layout:fixed;min-width:820px}\n"
    ".plots{display:grid;grid-template-columns:repeat(auto-fill,minmax(255px,1fr));gap:4px 20px}\n"
    "svg{width:100%;height:auto;display:block}svg text{fill:var(--dim);font-size:12px}\n"
    ".grid{stroke:var(--line)}.guide{stroke:var(--dim);stroke-dasharray:4 4}\n"
    ".dot{fill:currentColor;fill-opacity:.7}.dot:hover{stroke:var(--ink)}.ring{fill:none;stroke:var(--dim)}\n"
    ".curve{fill:none;stroke:currentColor;stroke-width:1.8;stroke-linejoin:round}\n"
    ".key{display:inline-block;margin-right:16px;font-size:13px;color:var(--ink)}\n"
    ".key i{display:inline-block;width:10px;height:10px;border-radius:2px;margin-right:6px;background:currentColor}\n"
    ".run{display:grid;grid-template-columns:minmax(140px,32%) 1fr;gap:12px;align-items:center;padding:5px 0;"
    "border-bottom:1px solid var(--line);font-size:13px;overflow-wrap:anywhere;break-inside:avoid}\n"
    ".run small{display:block;color:var(--dim)}\n"
    ".bar{display:grid;grid-template-columns:64px 1fr 78px;align-items:center;color:var(--dim);font-size:11.5px;"
    "line-height:15px}\n"
    ".bar span{display:flex;height:11px}.bar i{background:currentColor}.bar b{text-align:right;font-weight:400}\n"
    ".wrong{color:#d1242f;font-weight:600}\n"
    ".c0{color:#0072b2}.c1{color:#e69f00}.c2{color:#009e73}.c3{color:#cc79a7}.c4{color:#56b4e9}.c5{color:#d55e00}"
    ".c6{color:#b5a800}.c7{color:#8c959f}\n";

static void print_escaped(FILE *out, const char *text)
{
    char *plain = text ? strdup(text) : NULL;
    if (!plain)
        return;
    sm_text_make_printable(plain);
    for (const char *at = plain; *at; at++) {
        const char *entity = *at == '<' ? "&lt;" : *at == '>' ? "&gt;" : *at == '&' ? "&amp;" : NULL;
        if (entity)
            fputs(entity, out);
        else if (*at == '"' || *at == '\'')
            fprintf(out, "&#%d;", *at);
        else
            fputc(*at, out);
    }
    free(plain);
}

void cli_html(FILE *out, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    for (const char *mark; (mark = strstr(format, "%s")); format = mark + 2) {
        fwrite(format, 1, (size_t)(mark - format), out);
        print_escaped(out, va_arg(arguments, const char *));
    }
    fputs(format, out);
    va_end(arguments);
}

int cli_write_html(const char *path, const char *title, cli_html_body *body, const sm_doc *doc)
{
    FILE *out = strcmp(path, "-") ? fopen(path, "we") : stdout;
    if (!out)
        return cli_failf("cannot write %s: %s", path, strerror(errno));
    fprintf(out,
            "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
            "<meta name=\"viewport\" content=\"width=device-width,initial-scale=1\">\n"
            "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none';style-src 'unsafe-inline'\">\n"
            "<title>%s</title>\n<style>\n%s</style>\n</head>\n<body>\n<h1>%s</h1>\n",
            title, style, title);
    body(out, doc);
    fprintf(out, "<p><small>servemem %s</small></p>\n</body>\n</html>\n", sm_version());
    bool failed = ferror(out);
    if ((out == stdout ? fflush(out) : fclose(out)) || failed)
        return cli_failf("cannot write %s: %s", path, strerror(errno));
    return CLI_OK;
}

void cli_html_warnings(FILE *out, const sm_doc *doc)
{
    const sm_doc *warnings = sm_doc_at(doc, "warnings");
    for (size_t i = 0; i < sm_doc_count(warnings); i++)
        cli_html(out, "<p>Warning: %s.</p>\n", sm_doc_string(sm_doc_item(warnings, i), "message"));
}

void cli_html_key(FILE *out, size_t colour, const char *label)
{
    fprintf(out, "<span class=\"key\"><i class=\"c%zu\"></i>", colour % CLI_HTML_COLOURS);
    cli_html(out, "%s</span>\n", label);
}

/* Widens a range to multiples of a step of 1, 2 or 5 times a power of ten, and gives the step. */
static double widen(double *low, double *high)
{
    double rough = fmax(*high - *low, 1e-3) / 6;
    double power = pow(10, floor(log10(rough)));
    double step = power * (rough > 5 * power ? 10 : rough > 2 * power ? 5 : rough > power ? 2 : 1);
    *low = floor(*low / step) * step;
    *high = fmax(ceil(*high / step) * step, *low + step);
    return step;
}

double cli_plot_x(const cli_plot *plot, double x)
{
    return LEFT + (x - plot->x_low) / (plot->x_high - plot->x_low) * (plot->width - LEFT - RIGHT);
}

double cli_plot_y(const cli_plot *plot, double y)
{
    return TOP + (plot->y_high - y) / (plot->y_high - plot->y_low) * (plot->height - TOP - BOTTOM);
}

void cli_plot_begin(FILE *out, cli_plot *plot)
{
    double x_step = widen(&plot->x_low, &plot->x_high);
    double y_step = widen(&plot->y_low, &plot->y_high);
    double bottom = plot->height - BOTTOM;
    fprintf(out, "<svg viewBox=\"0 0 %.0f %.0f\" role=\"img\" aria-label=\"%s against %s\">\n", plot->width,
            plot->height, plot->y_title, plot->x_title);
    for (long i = 0; i <= lround((plot->x_high - plot->x_low) / x_step); i++) {
        double value = (round(plot->x_low / x_step) + (double)i) * x_step;
        double x = cli_plot_x(plot, value);
        fprintf(
            out,
            "<path class=\"grid\" d=\"M%.1f %dV%.0f\"/><text x=\"%.1f\" y=\"%.0f\" text-anchor=\"middle\">%g</text>\n",
            x, TOP, bottom, x, bottom + 16, value);
    }
    for (long i = 0; i <= lround((plot->y_high - plot->y_low) / y_step); i++) {
        double value = (round(plot->y_low / y_step) + (double)i) * y_step;
        double y = cli_plot_y(plot, value);
        fprintf(out,
                "<path class=\"grid\" d=\"M%d %.1fH%.0f\"/><text x=\"%d\" y=\"%.1f\" text-anchor=\"end\">%g</text>\n",
                LEFT, y, plot->width - RIGHT, LEFT - 6, y + 4, value);
    }
    fprintf(out, "<text x=\"%.0f\" y=\"%.0f\" text-anchor=\"middle\">%s</text>\n", (LEFT + plot->width - RIGHT) / 2,
            plot->height - 6, plot->x_title);
    fprintf(out, "<text transform=\"translate(12 %.0f) rotate(-90)\" text-anchor=\"middle\">%s</text>\n",
            (TOP + bottom) / 2, plot->y_title);
}

static sm_short_text value_text(double value, bool is_time)
{
    sm_short_text text = cli_amount_text("", value);
    if (is_time)
        snprintf(text.text, sizeof text.text, "%.1f s", value);
    return text;
}

void cli_html_bar(FILE *out, const char *label, const cli_segment *segments, size_t count, double full, bool is_time)
{
    double total = 0;
    cli_html(out, "<div class=\"bar\"><div>%s</div><span>", label);
    for (size_t i = 0; i < count; i++) {
        if (!(segments[i].value > 0))
            continue;
        total += segments[i].value;
        fprintf(out, "<i class=\"c%zu\" style=\"width:%.2f%%\" title=\"%s: %s\"></i>", segments[i].colour,
                100 * segments[i].value / fmax(full, total), segments[i].label,
                value_text(segments[i].value, is_time).text);
    }
    fprintf(out, "</span><b>%s</b></div>\n", total > 0 ? value_text(total, is_time).text : "");
}

static const cli_segment memory_segments[] = {{"Weights", 0, 0}, {"KV pool", 0, 2}, {"Other", 0, 1}};

void cli_html_memory_bar(FILE *out, const char *label, const sm_doc *memory, double full)
{
    cli_segment segments[CLI_COUNT(memory_segments)];
    memcpy(segments, memory_segments, sizeof segments);
    segments[0].value = sm_doc_real(memory, "weights_bytes");
    segments[1].value = sm_doc_real(memory, "kv_pool_bytes");
    segments[2].value = sm_doc_real(memory, "ready_bytes") - segments[0].value - segments[1].value;
    cli_html_bar(out, label, segments, CLI_COUNT(segments), full, false);
}

void cli_html_memory_keys(FILE *out)
{
    for (size_t i = 0; i < CLI_COUNT(memory_segments); i++)
        cli_html_key(out, memory_segments[i].colour, memory_segments[i].label);
}

double cli_html_memory_total(const sm_doc *memory)
{
    return fmax(sm_doc_real(memory, "ready_bytes"),
                sm_doc_real(memory, "weights_bytes") + sm_doc_real(memory, "kv_pool_bytes"));
}
