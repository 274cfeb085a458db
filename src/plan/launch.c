#include "plan/launch.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"

enum { DEEPEST_SHELL = 4 };

static const struct {
    const char *programs; /* file names, or Python modules */
    const char *verb;     /* that must follow, or NULL */
    const char *engine;
} programs[] = {
    {"vllm vllm.entrypoints.cli.main", "serve", "vllm"},
    {"vllm.entrypoints.openai.api_server vllm.entrypoints.api_server", NULL, "vllm"},
    {"sglang", "serve", "sglang"},
    {"sglang.launch_server", NULL, "sglang"},
    {"llama", "serve", "llama.cpp"},
    {"llama-server llama-server.exe llama-cli llama-fit-params", NULL, "llama.cpp"},
};

static bool is_assignment(const char *word)
{
    size_t size = 0;
    while (isalnum((unsigned char)word[size]) || word[size] == '_')
        size++;
    return size && !isdigit((unsigned char)*word) && word[size] == '=';
}

/* A pipe, a redirection or a separator ends the engine's words. */
static bool is_operator(const char *word)
{
    return sm_word_in(word, "| |& || & && ; <") || word[strspn(word, "12&")] == '>';
}

static size_t count_items(const char *list)
{
    size_t count = 1;
    for (; *list; list++)
        count += *list == ',';
    return count;
}

static void set_devices(sm_launch *launch, const char *list)
{
    launch->visible_gpus = count_items(list);
    snprintf(launch->devices, sizeof launch->devices, "%.*s", (int)strcspn(list, "\";"), list);
}

static void add_variable(sm_launch *launch, const char *word)
{
    static const char visible[] = "CUDA_VISIBLE_DEVICES=";
    sm_words_addf(&launch->variables, "%.*s", (int)strlen(word) - sm_ends_with(word, ";"), word);
    if (!sm_starts_with(word, visible))
        return;
    const char *list = word + strlen(visible);
    launch->hides_gpus = !*list || *list == '-';
    if (isalnum((unsigned char)*list))
        set_devices(launch, list);
}

static void take_words(sm_launch *launch, const char *engine, const sm_words *line, size_t at)
{
    launch->engine = engine;
    for (; at < line->count && !is_operator(line->items[at]); at++)
        if (line->items[at][strspn(line->items[at], " \r")] || !*line->items[at]) /* "\ " pasted on one line */
            sm_words_add(&launch->words, line->items[at] + strspn(line->items[at], " "));
}

static bool take_program(sm_launch *launch, const sm_words *line, size_t at)
{
    for (size_t i = 0; i < SM_COUNT(programs); i++) {
        const char *verb = programs[i].verb;
        if (sm_word_in(sm_base_name(line->items[at]), programs[i].programs) &&
            (!verb || (at + 1 < line->count && !strcmp(line->items[at + 1], verb)))) {
            take_words(launch, programs[i].engine, line, at + 1 + (verb != NULL));
            return true;
        }
    }
    return false;
}

/* "type=bind,source=/a,target=/b" */
static void add_long_mount(sm_launch *launch, const char *value)
{
    const char *ends[2] = {NULL, NULL};
    for (const char *field = value; field; field = strchr(field, ',')) {
        field += *field == ',';
        if (sm_starts_with(field, "source=") || sm_starts_with(field, "src="))
            ends[0] = strchr(field, '=') + 1;
        if (sm_starts_with(field, "target=") || sm_starts_with(field, "dst=") || sm_starts_with(field, "destination="))
            ends[1] = strchr(field, '=') + 1;
    }
    if (ends[0] && ends[1])
        sm_words_addf(&launch->mounts, "%.*s:%.*s", (int)strcspn(ends[0], ","), ends[0], (int)strcspn(ends[1], ","),
                      ends[1]);
}

static void note_container_option(sm_launch *launch, const char *name, const char *value)
{
    uint64_t count;
    if (sm_word_in(name, "-e --env") && is_assignment(value))
        add_variable(launch, value);
    else if (sm_word_in(name, "-v --volume"))
        sm_words_add(&launch->mounts, value);
    else if (!strcmp(name, "--mount"))
        add_long_mount(launch, value);
    else if (!strcmp(name, "--gpus") && sm_parse_u64(value, &count))
        launch->visible_gpus = count;
    else if (!strcmp(name, "--gpus") && strstr(value, "device=") && !strstr(value, "all"))
        set_devices(launch, strstr(value, "device=") + strlen("device="));
}

/* Reads the options of `docker run`, and gives the place of the image. */
static size_t read_container_options(sm_launch *launch, const sm_words *line, size_t at)
{
    static const char switches[] = "--rm --detach --interactive --tty --privileged --init --read-only --publish-all "
                                   "--no-healthcheck --oom-kill-disable --quiet --replace --sig-proxy";
    for (; at < line->count; at++) {
        const char *word = line->items[at] + strspn(line->items[at], " ");
        if (*word && *word != '-')
            break;
        if (!*word || sm_word_in(word, switches) || !word[1 + strspn(word + 1, "ditPq")])
            continue;
        char name[32];
        size_t size = word[1] == '-' ? strcspn(word, "=") : 2;
        snprintf(name, sizeof name, "%.*s", (int)size, word);
        if (word[size])
            note_container_option(launch, name, word + size + (word[size] == '='));
        else if (++at < line->count)
            note_container_option(launch, name, line->items[at]);
    }
    return at;
}

/* A tag such as "v0.19.0-cu129" or "server-cuda-b9222" names the engine's version. Vendors' images number their own
 * releases ("25.09-py3"), and have no letter before the digits. */
static void note_image_version(sm_launch *launch, const char *image)
{
    uint64_t release;
    for (const char *part = strchr(sm_base_name(image), ':'); part && !*launch->version; part = strchr(part, '-')) {
        part++;
        if ((*part == 'v' || *part == 'b') && sm_parse_release(part, &release))
            snprintf(launch->version, sizeof launch->version, "%.*s", (int)strcspn(part + (*part == 'v'), "-@"),
                     part + (*part == 'v'));
    }
}

static sm_status read_from(sm_launch *launch, const sm_words *line, size_t at, int depth, sm_error *error);

static sm_status read_container(sm_launch *launch, const sm_words *line, size_t at, int depth, sm_error *error)
{
    static const char *const engines[] = {"vllm", "sglang", "llama.cpp"};
    at = read_container_options(launch, line, at);
    if (at >= line->count)
        return SM_OK;
    const char *image = line->items[at++];
    SM_TRY(read_from(launch, line, at, depth + 1, error));
    for (size_t i = 0; i < SM_COUNT(engines); i++) {
        if (!strstr(image, engines[i]))
            continue;
        note_image_version(launch, image);
        if (!launch->engine) /* the image's entry point is the server */
            take_words(launch, engines[i], line,
                       at + (at < line->count && sm_word_in(line->items[at], "serve --server")));
    }
    return SM_OK;
}

static sm_status read_script(sm_launch *launch, const char *script, int depth, sm_error *error)
{
    sm_words words = {0};
    sm_status status = sm_words_split(&words, script, error);
    if (status == SM_OK)
        status = read_from(launch, &words, 0, depth + 1, error);
    sm_words_free(&words);
    return status;
}

/* Skips whatever stands before the engine's program: sudo, env, nohup, python -m, uv run, export ... && */
static sm_status read_from(sm_launch *launch, const sm_words *line, size_t at, int depth, sm_error *error)
{
    for (bool in_container = false; at < line->count && !launch->engine && depth <= DEEPEST_SHELL; at++) {
        const char *word = line->items[at];
        const char *before = at ? line->items[at - 1] : "";
        in_container |= sm_word_in(sm_base_name(word), "docker podman nerdctl");
        if (in_container && !strcmp(word, "run"))
            return read_container(launch, line, at + 1, depth, error);
        if (strchr(word, ' ') && (line->count == 1 || sm_word_in(before, "-c -lc -ec -xc")))
            SM_TRY(read_script(launch, word, depth, error));
        else if (is_assignment(word))
            add_variable(launch, word);
        else
            take_program(launch, line, at);
    }
    return SM_OK;
}

sm_status sm_launch_read(const sm_words *line, sm_launch *launch, sm_error *error)
{
    *launch = (sm_launch){0};
    SM_TRY(read_from(launch, line, 0, 0, error));
    if (launch->words.failed || launch->variables.failed || launch->mounts.failed)
        return sm_fail_memory(error);
    if (!launch->engine)
        return sm_fail(error, SM_ERROR_USAGE,
                       "the line after -- starts no known engine; it needs `vllm serve`, `sglang.launch_server`, "
                       "`sglang serve` or `llama-server`, or `docker run` with one of their images");
    return SM_OK;
}

void sm_launch_host_path(const sm_launch *launch, const char *path, sm_buf *out)
{
    const char *host = "";
    size_t longest = 0;
    for (size_t i = 0; i < launch->mounts.count; i++) {
        const char *colon = strchr(launch->mounts.items[i], ':');
        size_t size = colon ? strcspn(colon + 1, ":") : 0;
        size -= size && colon[size] == '/';
        if (size > longest && !strncmp(path, colon + 1, size) && (!path[size] || path[size] == '/')) {
            host = launch->mounts.items[i];
            longest = size;
        }
    }
    sm_buf_printf(out, "%.*s%s", (int)strcspn(host, ":"), host, path + longest);
}

void sm_launch_free(sm_launch *launch)
{
    sm_words_free(&launch->words);
    sm_words_free(&launch->variables);
    sm_words_free(&launch->mounts);
}
