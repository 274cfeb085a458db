/* Which modules a quantisation config leaves in full precision. Only sizing from a config needs to know. */
#ifndef SM_MODEL_EXCLUSIONS_H
#define SM_MODEL_EXCLUSIONS_H

#include "format/config.h"
#include "model/description.h"

/* Sets bit `role` of masks[layer] for each excluded module. False if some of the list could not be evaluated. */
bool sm_exclusions_read(const sm_config *scheme, uint32_t *masks, size_t layer_count);

#endif
