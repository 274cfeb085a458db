"""Short ways to ask for a plan and to read it."""

import json
import shlex

from support.published_configs import CONFIGS, write_config

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


def codes(notes):
    return [note["code"] for note in notes]


def planner(cli, folder, *always):
    """A function that plans a catalog id, a name in CONFIGS or a config, with flags as on a shell line."""

    def plan(model, flags="", gpu="h200", **options):
        config = model if isinstance(model, dict) else CONFIGS.get(model)
        if config:
            model = write_config(folder / str(abs(hash(json.dumps(config)))), config)
        return cli.plan(model, "--gpu", gpu, *always, *shlex.split(flags), **options)

    return plan
