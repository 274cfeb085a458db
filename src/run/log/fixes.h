/* The changes that mend start-ups, in each engine's own flags. Each adds to a diagnosis what applies to the log. */
#ifndef SM_RUN_LOG_FIXES_H
#define SM_RUN_LOG_FIXES_H

#include "base/error.h"
#include "run/log/cause.h"

void sm_log_offer(sm_log_diagnosis *out, const char *code, const char *message, const char *flags, ...) SM_PRINTF(4, 5);
void sm_log_advise(sm_log_diagnosis *out, const char *code, const char *message);
bool sm_log_is_sglang(const sm_log_state *state);
void sm_log_fix_fraction(const sm_log_state *state, sm_log_diagnosis *out, const char *message, double fraction);
void sm_log_fix_lower_fraction(const sm_log_state *state, sm_log_diagnosis *out);
void sm_log_fix_higher_fraction(const sm_log_state *state, sm_log_diagnosis *out, double lacking_bytes);
const char *sm_log_parallel_flag(const sm_log_state *state);
double sm_log_parallel_size(const sm_log_state *state);
void sm_log_fix_more_gpus(const sm_log_state *state, sm_log_diagnosis *out);
void sm_log_fix_smaller_weights(const sm_log_state *state, sm_log_diagnosis *out);
void sm_log_fix_fewer_requests(sm_log_diagnosis *out, double requests);
void sm_log_fix_smaller_batch(const sm_log_state *state, sm_log_diagnosis *out);
void sm_log_fix_context(const sm_log_state *state, sm_log_diagnosis *out, const char *message, double tokens);
void sm_log_fix_llamacpp_memory(const sm_log_state *state, sm_log_diagnosis *out, bool on_host);
void sm_log_fix_cpu_pool(sm_log_diagnosis *out, double bytes);

#endif
