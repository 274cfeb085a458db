/* Typed reading of config.json and its kin, where one fact has many spellings and may be left to a default.
 *
 * `keys` lists the spellings, separated by spaces; a dot leads into a nested object. Sources are searched in order,
 * and the first that has any of the keys decides. So an explicit null hides a default, as it does in transformers.
 * A value of the wrong type gives the fallback and is remembered in `fault`: read everything, then check once. */
#ifndef SM_FORMAT_CONFIG_H
#define SM_FORMAT_CONFIG_H

#include "base/json.h"

#define SM_CONFIG_MAX_SIZE ((uint64_t)1 << 31) /* of any one dimension or count */
#define SM_CONFIG_MAX_LIST 4096                /* items in a list of layers */

enum { SM_CONFIG_SOURCES = 5 };

typedef struct sm_config {
    const json_object *sources[SM_CONFIG_SOURCES]; /* any may be NULL */
    const char *place;                             /* for messages */
    sm_error *fault;                               /* its status is SM_OK until the first fault */
} sm_config;

/* A view of `object` alone that shares the place and the fault of `config`. */
sm_config sm_config_of(const sm_config *config, const json_object *object);
/* `config` with `object` searched first. */
sm_config sm_config_with(const sm_config *config, const json_object *object);

void sm_config_reject(const sm_config *config, const char *format, ...) SM_PRINTF(2, 3);

/* NULL when absent or null. */
json_object *sm_config_value(const sm_config *config, const char *keys);
/* These two give NULL for a value of another type as well, which is no fault. */
json_object *sm_config_object(const sm_config *config, const char *keys);
json_object *sm_config_list(const sm_config *config, const char *keys);
/* "" for anything but a string. */
const char *sm_config_text(const sm_config *config, const char *keys);

bool sm_config_flag(const sm_config *config, const char *keys, bool fallback);
double sm_config_real(const sm_config *config, const char *keys, double fallback);
/* A whole number. Of a list, which has a value a layer or a side, this takes item `index`, or else the last. */
uint64_t sm_config_size_at(const sm_config *config, const char *keys, size_t index, uint64_t fallback);
uint64_t sm_config_size(const sm_config *config, const char *keys, uint64_t fallback);
/* Like sm_config_size, for keys where -1 or an enormous number means "no limit". That and absence give 0. */
uint64_t sm_config_limit(const sm_config *config, const char *keys);

bool sm_config_list_has(const json_object *list, uint64_t number);

#endif
