/* What engines may take for granted of any description, whether it was built, overridden or read from a file. */
#ifndef SM_MODEL_CHECK_H
#define SM_MODEL_CHECK_H

#include "model/description.h"

/* `place` names the source in messages. */
sm_status sm_model_check(const sm_model *model, const char *place, sm_error *error);

#endif
