/* What a llama.cpp plan says in words: its settings, warnings and assumptions. */
#ifndef SM_ENGINE_LLAMACPP_NOTES_H
#define SM_ENGINE_LLAMACPP_NOTES_H

#include "engine/llamacpp/server.h"

/* Needs the outcome's figures. */
void lc_notes_add(const lc_server *server, const sm_engine_input *input, sm_outcome *outcome);

#endif
