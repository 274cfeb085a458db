#include "device/gpus.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/data.h"
#include "base/text.h"
#include "base/units.h"

enum { NAME, TOTAL_GIB, SMI_MIB, CAPABILITY, MULTIPROCESSORS, VENDOR, MARKET, OTHER_NAMES };
enum { KEY_BYTES = 96 };

static void read_gpu(const sm_row *row, sm_gpu *gpu)
{
    *gpu = (sm_gpu){
        .vendor = strcmp(row->cells[VENDOR], "AMD") ? SM_NVIDIA : SM_AMD,
        .total_bytes = sm_from_real(round(sm_strtod(row->cells[TOTAL_GIB], NULL) * (double)SM_GIB)),
        .smi_bytes = strtoull(row->cells[SMI_MIB], NULL, 10) * SM_MIB,
        .capability = (uint32_t)strtoul(row->cells[CAPABILITY], NULL, 10),
        .multiprocessors = (uint32_t)strtoul(row->cells[MULTIPROCESSORS], NULL, 10),
        .consumer = strcmp(row->cells[MARKET], "data-centre") != 0,
    };
    snprintf(gpu->name, sizeof gpu->name, "%s", row->cells[NAME]);
}

static bool next_row(const char **cursor, sm_row *row)
{
    *cursor = *cursor ? *cursor : sm_data("gpus.tsv");
    return sm_row_read(cursor, row);
}

bool sm_gpu_next(const char **cursor, sm_gpu *gpu)
{
    sm_row row;
    if (!next_row(cursor, &row))
        return false;
    read_gpu(&row, gpu);
    return true;
}

static void cut_words(char *key, const char *const *words)
{
    for (; *words; words++) {
        char *found = strstr(key, *words);
        if (found)
            memmove(found, found + strlen(*words), strlen(found + strlen(*words)) + 1);
    }
}

/* A name without the words that say nothing about its memory. */
static void make_key(const char *name, char key[KEY_BYTES])
{
    static const char *const brands[] = {"nvidia",    "geforce",    "tesla",       "amd",    "instinct", "rtx",
                                         "blackwell", "generation", "workstation", "server", "edition",  "maxq",
                                         "hbm3e",     "hbm3",       "hbm2e",       "oam",    NULL};
    sm_text_fold(name, key, KEY_BYTES);
    cut_words(key, brands);
    if (sm_ends_with(key, "gib"))
        memcpy(key + strlen(key) - 2, "b", 2);
}

/* Whether `rest` is the card's size as it is sold: "24gb", "24g" or "24". */
static bool is_size_of(const char *rest, const sm_gpu *gpu)
{
    char *unit;
    double sold = (double)strtoul(rest, &unit, 10);
    double real = (double)gpu->smi_bytes / (double)SM_GIB;
    return (!*unit || sm_word_in(unit, "g gb")) && sold >= real - 0.1 && sold <= real * 1.08;
}

static bool row_is(const sm_row *row, const char *key, const sm_gpu *gpu)
{
    char own[KEY_BYTES];
    make_key(row->cells[NAME], own);
    if (sm_word_in(key, row->cells[OTHER_NAMES]))
        return true;
    if (sm_starts_with(key, own))
        return !key[strlen(own)] || is_size_of(key + strlen(own), gpu);
    return sm_starts_with(own, key) && sm_ends_with(own, "gb") && sm_word_in(own + strlen(key), "b gb");
}

static bool find_key(const char *key, sm_gpu *gpu)
{
    sm_row row;
    for (const char *cursor = NULL; next_row(&cursor, &row);) {
        read_gpu(&row, gpu);
        if (row_is(&row, key, gpu))
            return true;
    }
    return false;
}

static sm_status suggest(const char *name, const char *key, sm_error *error)
{
    sm_gpu gpu;
    sm_gpu nearest = {0};
    size_t least = SIZE_MAX;
    for (const char *cursor = NULL; sm_gpu_next(&cursor, &gpu);) {
        char whole[KEY_BYTES];
        char first_word[KEY_BYTES];
        char *size = sm_ends_with(gpu.name, "GB") ? strrchr(gpu.name, ' ') : NULL;
        make_key(gpu.name, whole);
        snprintf(first_word, sizeof first_word, "%.*s", (int)(strlen(whole) - (size ? strlen(size + 1) : 0)), whole);
        size_t edits = sm_min(sm_edit_distance(key, whole), sm_edit_distance(key, first_word));
        size_t distance = 2 * edits + (key[0] != whole[0]);
        if (distance < least) {
            least = distance;
            nearest = gpu;
        }
    }
    if (least > 3) /* more than one slip, so it is another card */
        return sm_fail(error, SM_ERROR_USAGE, "unknown GPU '%.64s'; see `servemem list gpus`, or add --gpu-memory SIZE",
                       name);
    return sm_fail(error, SM_ERROR_USAGE,
                   "unknown GPU '%.64s'; did you mean '%s'? See `servemem list gpus`, or add --gpu-memory SIZE", name,
                   nearest.name);
}

sm_status sm_gpu_find(const char *name, sm_gpu *gpu, sm_error *error)
{
    static const char *const sockets[] = {"sxm4", "sxm5", "sxm6", "sxm", "pcie", NULL};
    char key[KEY_BYTES];
    make_key(name, key);
    if (find_key(key, gpu))
        return SM_OK;
    cut_words(key, sockets);
    return find_key(key, gpu) ? SM_OK : suggest(name, key, error);
}

static uint64_t distance(uint64_t a, uint64_t b)
{
    return a > b ? a - b : b - a;
}

void sm_gpu_resize(sm_gpu *gpu, uint64_t total_bytes)
{
    /* Drivers differ by a few per cent in what they leave of one board; beyond that it is another board. */
    if (distance(total_bytes, gpu->total_bytes) > gpu->total_bytes / 32)
        gpu->smi_bytes = sm_add(total_bytes, sm_sub(gpu->smi_bytes, gpu->total_bytes));
    gpu->smi_bytes = sm_max(gpu->smi_bytes, total_bytes);
    gpu->total_bytes = total_bytes;
}

void sm_gpu_from_memory(uint64_t total_bytes, sm_gpu *gpu)
{
    enum { AMPERE = 80 };
    uint64_t least = UINT64_MAX;
    sm_gpu row;
    *gpu = (sm_gpu){0};
    for (const char *cursor = NULL; sm_gpu_next(&cursor, &row);) {
        /* Cards of one size tie, to the GiB, and the newest wins. Older ones would bring limits nobody named. */
        uint64_t gap = distance(total_bytes, row.total_bytes) / SM_GIB;
        bool nearer = gap < least || (gap == least && row.capability > gpu->capability && row.capability < 100);
        if (row.vendor == SM_NVIDIA && row.capability >= AMPERE && nearer) {
            least = gap;
            *gpu = row;
        }
    }
    sm_gpu_resize(gpu, total_bytes);
}

/* CUDA programming guide, table of compute capabilities. */
uint64_t sm_gpu_resident_threads(const sm_gpu *gpu)
{
    bool large = gpu->capability <= 70 || gpu->capability == 80 || (gpu->capability >= 90 && gpu->capability < 110);
    return sm_mul(gpu->multiprocessors, large ? 2048 : gpu->capability == 75 ? 1024 : 1536);
}
