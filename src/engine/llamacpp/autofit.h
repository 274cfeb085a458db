/* The engine's --fit: it shortens the context, then moves layers or experts to the host, until a margin stays free. */
#ifndef SM_ENGINE_LLAMACPP_AUTOFIT_H
#define SM_ENGINE_LLAMACPP_AUTOFIT_H

#include "engine/llamacpp/buffers.h"

/* `budgets` is what each device may hold: its free memory less the margin, which can be negative. The host's counts
 * only when there is no GPU. `buffers` comes in as measured for `instance`, and both go out as fitted. */
sm_status lc_autofit(lc_instance *instance, const double budgets[LC_DEVICES], lc_buffers *buffers, sm_error *error);

#endif
