/* The hardware that --gpu, --gpu-memory, --gpu-used and --host-memory describe, or this machine's. */
#ifndef SM_PLAN_MACHINE_H
#define SM_PLAN_MACHINE_H

#include "base/notes.h"
#include "device/gpus.h"
#include "engine/args.h"
#include "plan/launch.h"

typedef struct sm_machine {
    sm_gpu gpus[SM_MAX_DEVICES];
    sm_hardware hardware; /* points into `gpus` */
} sm_machine;

/* `options` are servemem's own. The launch line may let the engine see fewer GPUs. */
sm_status sm_machine_read(sm_machine *machine, const sm_args *options, const sm_launch *launch, sm_notes *assumptions,
                          sm_error *error);

/* Whether the options name any hardware; without that, sm_machine_read asks the local driver. */
bool sm_machine_is_named(const sm_args *options);

/* The bound of --host-memory, or 0. */
sm_status sm_machine_host_bound(const sm_args *options, uint64_t *bytes, sm_error *error);

#endif
