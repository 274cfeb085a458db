#include "inspect_view.h"

#include <inttypes.h>
#include <string.h>

enum { LABEL_CELLS = 40, MOST_FILE_CELLS = 64, BAR_CELLS = 20, TEXT_BYTES = 1024 };

typedef struct view {
    bool markdown, color;
    uint64_t total_bytes; /* the scale of the bars */
} view;

/* ---- Text ---- */

static const char *ansi(const view *out, cli_style style)
{
    return out->color ? cli_ansi(stdout, style) : "";
}

static int cells_of(const char *text)
{
    int cells = 0;
    for (; *text; text++)
        cells += (*text & 0xC0) != 0x80;
    return cells;
}

/* Names come from the model, so none may steer the terminal, end a Markdown cell, or open a link or a tag. */
static void print_name(const view *out, const char *name, int cells)
{
    char text[TEXT_BYTES];
    snprintf(text, sizeof text, "%s", name);
    sm_text_make_printable(text);
    for (const char *at = text; *at; at++) {
        if (out->markdown && strchr("\\`*_[]<>|&~$", *at))
            putchar('\\');
        putchar(*at);
    }
    if (!out->markdown && cells > cells_of(text))
        printf("%*s", cells - cells_of(text), "");
}

static sm_short_text parameters_text(uint64_t count)
{
    static const char UNITS[] = "KMBT";
    sm_short_text out = {""};
    double value = (double)count;
    size_t steps = 0;
    for (; value >= 999.995 && steps < strlen(UNITS); steps++)
        value /= 1000;
    if (steps)
        snprintf(out.text, sizeof out.text, "%.2f %c", value, UNITS[steps - 1]);
    else if (count)
        snprintf(out.text, sizeof out.text, "%" PRIu64, count);
    return out;
}

static sm_short_text size_or_dash(const sm_doc *doc, const char *path)
{
    return sm_doc_u64(doc, path) ? sm_size_text(sm_doc_u64(doc, path)) : (sm_short_text){"-"};
}

static void print_title(const view *out, const sm_doc *inspection)
{
    const sm_doc *estimate = sm_doc_at(inspection, "estimate");
    fputs(ansi(out, CLI_BOLD), stdout);
    print_name(out, sm_doc_string(estimate, "model"), 0);
    fputs(ansi(out, CLI_PLAIN), stdout);
    if (sm_doc_at(estimate, "revision")) {
        fputs(" @ ", stdout);
        print_name(out, sm_doc_string(estimate, "revision"), 0);
    }
    fputs(", ", stdout);
    print_name(out, sm_doc_string(estimate, sm_doc_at(estimate, "file") ? "file" : "format"), 0);
    fputs("\n\n", stdout);
}

/* ---- One model ---- */

static void print_bar(const view *out, uint64_t bytes)
{
    double share = out->total_bytes ? (double)bytes / (double)out->total_bytes : 0;
    int filled = share < 1 ? (int)(share * BAR_CELLS + 0.5) : BAR_CELLS;
    printf("  %s", ansi(out, CLI_BLUE));
    for (int cell = 0; cell < BAR_CELLS; cell++)
        fputs(cell < filled ? "█" : "·", stdout);
    fputs(ansi(out, CLI_PLAIN), stdout);
}

enum { SUM = -1, PART = 0 }; /* a row's level; those above are indented parts of the row before */

static void print_row(const view *out, int level, const char *label, uint64_t bytes, uint64_t parameters)
{
    const char *emphasis = !out->markdown ? ansi(out, CLI_BOLD) : "**";
    fputs(out->markdown ? "| " : "  ", stdout);
    for (int step = 0; step < level; step++)
        fputs(out->markdown ? "&emsp;" : "  ", stdout);
    fputs(level == SUM ? emphasis : "", stdout);
    print_name(out, label, LABEL_CELLS - 2 * (level > 0 ? level : 0));
    if (out->markdown) {
        printf("%s | %s | %s |\n", level == SUM ? emphasis : "", sm_size_text(bytes).text,
               parameters_text(parameters).text);
        return;
    }
    printf("%12s%s", sm_size_text(bytes).text, ansi(out, CLI_PLAIN));
    if (parameters || level == PART)
        printf("%12s", parameters_text(parameters).text);
    if (level == PART)
        print_bar(out, bytes);
    putchar('\n');
}

static void print_amount(const view *out, int level, const char *label, const sm_doc *amount)
{
    print_row(out, level, label, sm_doc_u64(amount, "bytes"), sm_doc_u64(amount, "params"));
}

/* A single dtype is named in the label; several get a row each. */
static void print_weights(const view *out, int level, const char *name, const sm_doc *weights)
{
    char label[TEXT_BYTES];
    const sm_doc *dtypes = sm_doc_at(weights, "dtypes");
    size_t count = sm_doc_count(dtypes);
    snprintf(label, sizeof label, "%s%s%s", name, count == 1 ? ", " : "", count == 1 ? sm_doc_key(dtypes, 0) : "");
    print_amount(out, level, label, weights);
    for (size_t i = 0; count > 1 && i < count; i++)
        print_amount(out, level + 1, sm_doc_key(dtypes, i), sm_doc_item(dtypes, i));
}

static void print_model(const view *out, const sm_doc *estimate)
{
    char label[TEXT_BYTES];
    const sm_doc *components = sm_doc_at(estimate, "components");
    const sm_doc *moe = sm_doc_at(estimate, "moe");
    if (components)
        print_amount(out, PART, "weights", sm_doc_at(estimate, "weights"));
    else
        print_weights(out, PART, "weights", sm_doc_at(estimate, "weights"));
    for (size_t i = 0; i < sm_doc_count(components); i++)
        print_weights(out, 1, sm_doc_key(components, i), sm_doc_item(components, i));
    if (!moe)
        return;
    int length = snprintf(label, sizeof label, "of which %" PRIu64 " experts", sm_doc_u64(moe, "experts"));
    if (sm_doc_at(moe, "active"))
        snprintf(label + length, sizeof label - (size_t)length, ", %" PRIu64 " active", sm_doc_u64(moe, "active"));
    print_amount(out, 1, label, sm_doc_at(moe, "experts_total"));
    print_amount(out, 2, "one expert", sm_doc_at(moe, "expert"));
    print_amount(out, 1, "and the base model", sm_doc_at(moe, "base"));
}

static void print_cache(const view *out, const sm_doc *cache)
{
    char label[TEXT_BYTES];
    snprintf(label, sizeof label, "KV cache, %s, %s × %s tokens", sm_doc_string(cache, "dtype"),
             sm_count_text(sm_doc_u64(cache, "batch_size")).text,
             sm_count_text(sm_doc_u64(cache, "max_model_len")).text);
    print_amount(out, PART, label, cache);
}

static void print_overhead(const view *out, const sm_doc *overhead)
{
    static const char *const KEYS[] = {"activations", "encoder", "graphs", "runtime", "buffers", "loading"};
    print_amount(out, PART, "overhead", overhead);
    for (size_t i = 0; i < sizeof KEYS / sizeof *KEYS; i++)
        if (sm_doc_u64(overhead, KEYS[i]))
            print_row(out, 1, KEYS[i], sm_doc_u64(overhead, KEYS[i]), 0);
}

static void print_fit(const view *out, const sm_doc *estimate)
{
    const sm_doc *fit = sm_doc_at(estimate, "fit");
    bool fits = sm_doc_bool(fit, "fits");
    uint64_t gpus = sm_doc_at(fit, "gpus") ? sm_doc_u64(fit, "gpus") : 1;
    uint64_t needed = sm_doc_u64(fit, "needed");
    printf("\n%s%s%s on %" PRIu64 " × %s: it needs %s of the %s that are usable.",
           ansi(out, fits ? CLI_GREEN : CLI_RED), fits ? "Fits" : "Does not fit", ansi(out, CLI_PLAIN), gpus,
           size_or_dash(fit, "gpu_memory").text, size_or_dash(fit, "required").text,
           sm_size_text(gpus * sm_doc_u64(fit, "usable")).text);
    if (needed && needed != gpus)
        printf(" It fits on %" PRIu64 " such GPU%s.", needed, needed > 1 ? "s" : "");
    if (sm_doc_u64(fit, "max_model_len"))
        printf("\nThe longest context that fits on %s is %s tokens.", gpus > 1 ? "these" : "this one",
               sm_count_text(sm_doc_u64(fit, "max_model_len")).text);
    putchar('\n');
}

static void print_estimate(view *out, const sm_doc *estimate)
{
    char label[TEXT_BYTES];
    out->total_bytes = sm_doc_u64(estimate, "total");
    if (out->markdown)
        puts("| | Memory | Parameters |\n|---|--:|--:|");
    else
        printf("  %*s%12s%12s\n", LABEL_CELLS, "", "memory", "parameters");
    print_model(out, estimate);
    if (sm_doc_at(estimate, "kv_cache"))
        print_cache(out, sm_doc_at(estimate, "kv_cache"));
    if (sm_doc_at(estimate, "overhead"))
        print_overhead(out, sm_doc_at(estimate, "overhead"));
    print_row(out, SUM, "total", out->total_bytes, 0);
    snprintf(label, sizeof label, "recommended GPU memory%s",
             sm_doc_u64(estimate, "fit.gpus") > 1 ? ", all together" : "");
    if (sm_doc_at(estimate, "recommended_gpu_memory"))
        print_row(out, SUM, label, sm_doc_u64(estimate, "recommended_gpu_memory"), 0);
    if (sm_doc_at(estimate, "offloaded"))
        print_amount(out, SUM, "weights in host memory", sm_doc_at(estimate, "offloaded"));
    if (sm_doc_at(estimate, "fit"))
        print_fit(out, estimate);
}

/* ---- Several files ---- */

static void print_listing(const view *out, const sm_doc *files)
{
    static const struct {
        const char *title, *path;
    } COLUMNS[] = {{"weights", "weights.bytes"},
                   {"KV cache", "kv_cache.bytes"},
                   {"overhead", "overhead.bytes"},
                   {"total", "total"},
                   {"recommended", "recommended_gpu_memory"}};
    const sm_doc *cache = NULL;
    int cells = 0;
    for (size_t i = 0; i < sm_doc_count(files); i++) {
        int length = cells_of(sm_doc_string(sm_doc_item(files, i), "file"));
        cells = length > cells && length <= MOST_FILE_CELLS ? length : cells;
        cache = cache ? cache : sm_doc_at(sm_doc_item(files, i), "kv_cache");
    }
    for (size_t row = 0; row <= sm_doc_count(files); row++) {
        const sm_doc *file = row ? sm_doc_item(files, row - 1) : NULL;
        fputs(out->markdown ? "| " : "  ", stdout);
        print_name(out, file ? sm_doc_string(file, "file") : "file", cells);
        for (size_t i = 0; i < sizeof COLUMNS / sizeof *COLUMNS; i++) {
            sm_short_text size = size_or_dash(file, COLUMNS[i].path);
            printf(out->markdown ? " | %s" : "%13s", file ? size.text : COLUMNS[i].title);
        }
        sm_short_text context = sm_count_text(sm_doc_u64(file, "kv_cache.max_model_len"));
        printf(out->markdown ? " | %s |\n" : "%10s\n", !file                         ? "context"
                                                       : sm_doc_at(file, "kv_cache") ? context.text
                                                                                     : "-");
        if (out->markdown && !file)
            puts("|---|--:|--:|--:|--:|--:|--:|");
    }
    putchar('\n');
    if (cache)
        printf("The cache is for a batch of %s. ", sm_count_text(sm_doc_u64(cache, "batch_size")).text);
    puts("`--file NAME` shows the parts of one.");
}

void cli_print_inspection(const sm_doc *inspection, bool markdown)
{
    view out = {.markdown = markdown, .color = !markdown && sm_doc_bool(inspection, "color")};
    const sm_doc *estimate = sm_doc_at(inspection, "estimate");
    print_title(&out, inspection);
    if (sm_doc_at(estimate, "files")) {
        print_listing(&out, sm_doc_at(estimate, "files"));
        return;
    }
    print_estimate(&out, estimate);
    if (sm_doc_at(inspection, "reference")) {
        fputs(sm_doc_at(estimate, "fit") ? "The overhead is that of " : "\nThe overhead is that of ", stdout);
        print_name(&out, sm_doc_string(inspection, "reference"), 0);
        puts(".");
    }
}
