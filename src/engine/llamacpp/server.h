/* All that one llama-server loads: the model, a draft, a projector. */
#ifndef SM_ENGINE_LLAMACPP_SERVER_H
#define SM_ENGINE_LLAMACPP_SERVER_H

#include "engine/llamacpp/buffers.h"
#include "engine/llamacpp/projector.h"

typedef struct lc_server {
    lc_instance target, draft;
    lc_buffers target_buffers, draft_buffers;
    bool has_draft;
    bool draft_is_target; /* a second context on the target's weights, which runs its draft head */
    lc_projector projector;
} lc_server;

/* Fills a zeroed server, as the engine would start it. Free it also after a failure. */
sm_status lc_server_load(lc_server *server, const sm_engine_input *input, sm_outcome *outcome, sm_error *error);
void lc_server_free(lc_server *server);

/* The hardware's GPU of this rank, or the host for LC_HOST. */
typedef struct lc_usage {
    sm_breakdown ready;
    uint64_t compute_bytes, encoder_bytes; /* as reserved; on the CPU little of them is resident before a request */
    uint64_t request_bytes;
    uint64_t peak_bytes;
} lc_usage;

lc_usage lc_server_usage(const lc_server *server, const sm_engine_input *input, size_t rank);

/* What other processes leave of a GPU. */
uint64_t lc_gpu_room(const sm_engine_input *input, size_t rank);

#endif
