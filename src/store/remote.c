#include "store/remote.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
#define NOT_YET sm_fail(error, SM_ERROR_UNSUPPORTED, "this build has no Valkey tier")
sm_status sm_remote_create(const char *address, uint32_t timeout_ms, sm_remote **remote, sm_error *error)
{
    return NOT_YET;
}
void sm_remote_free(sm_remote *remote)
{
}
sm_status sm_remote_greet(sm_remote *remote, sm_error *error)
{
    return NOT_YET;
}
sm_status sm_remote_find(sm_remote *remote, const sm_key *keys, size_t count, uint32_t timeout_ms, bool *found,
                         sm_error *error)
{
    return NOT_YET;
}
sm_status sm_remote_fetch(sm_remote *remote, sm_codec *codec, const sm_key *keys, size_t count, sm_remote_sink sink,
                          sm_error *error)
{
    return NOT_YET;
}
sm_status sm_remote_store(sm_remote *remote, const sm_packed *blocks, size_t count, bool *stored, sm_error *error)
{
    return NOT_YET;
}
