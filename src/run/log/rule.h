/* A rule ties one message of an engine to what it means.
 *
 * Its `key` is literal text of 7 bytes or more, which a fast scan finds anywhere in a line, so
 * that no prefix (kubectl's, docker's, a rank's) matters. `tail` is a PCRE2 pattern that must
 * match directly after the key. For a failure, key and tail together are the words quoted. */
#ifndef SM_RUN_LOG_RULE_H
#define SM_RUN_LOG_RULE_H

#include "run/log/state.h"

/* Short names for the tables of rules, which alone include this header beside the scanner. */
#define NUM "(-?\\d[\\d,]*(?:\\.\\d+)?)"
#define SKIP(most) ".{0," #most "}?"
#define SENTENCE ".{0,300}?(?=\\. |\\.*\\s*$| \\[type=)"
#define FAIL(key_, tail_, cause)                                                                                       \
    {                                                                                                                  \
        .key = (key_), .tail = (tail_), .handler = sm_log_on_failure, .what = SM_CAUSE_##cause                         \
    }

typedef struct sm_log_rule sm_log_rule;

typedef struct {
    const sm_log_rule *rule;
    sm_log_span before; /* the line up to the key */
    sm_log_span words;  /* the key and what the tail matched */
    sm_log_span after;  /* the rest of the line */
    sm_log_span group[SM_LOG_MAX_GROUPS];
    uint64_t line;
} sm_log_match;

/* Returns false to leave the rest of the line unread. */
typedef bool sm_log_handler(sm_log_state *state, const sm_log_match *match);

struct sm_log_rule {
    const char *key, *tail;
    sm_log_handler *handler;
    int what;           /* for the handler: a part, a cause, an activity, a way of compiling */
    const char *name;   /* for the handler: a setting */
    sm_log_stage stage; /* the point that the message shows the start-up to have reached */
};

typedef struct {
    sm_log_engine engine; /* the one that any of these rules gives away, if any */
    const sm_log_rule *rules;
    size_t count;
} sm_log_rules;

extern const sm_log_rules sm_log_rules_vllm, sm_log_rules_sglang, sm_log_rules_llamacpp, sm_log_rules_common;

/* Handlers and helpers that the engines share (common.c). */
sm_log_handler sm_log_on_failure, sm_log_on_setting, sm_log_on_fatal;
double sm_log_group(const sm_log_match *match, size_t index);
/* The device of the rank that the line's prefix names. NULL once the server is ready, since
 * what follows is the text of requests. */
sm_log_device *sm_log_rank(sm_log_state *state, const sm_log_match *match);
/* For a line that opens a start-up. True if it ends an earlier one; it is then read again. */
bool sm_log_restarts(sm_log_state *state);

/* Walks `key=value, ...` or `'key': value, ...` as Python prints them (python_repr.c).
 * Strings come without their quotes and dictionaries as JSON; other values are passed over. */
typedef void sm_log_item_handler(sm_log_state *state, sm_log_span key, sm_log_span value);
void sm_log_each_item(sm_log_state *state, sm_log_span text, sm_log_item_handler *handler);
/* Whether `word` is among the space-separated `words`. */
bool sm_log_among(sm_log_span word, const char *words);

#endif
