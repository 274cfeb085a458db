"""What transformers itself makes of a config. Runs under vLLM's interpreter."""

from pathlib import Path

import torch
import transformers


def write_defaults(folder, families):
    """Saves each family's default config under its name, and returns the parameters of its model."""
    counts = {}
    for family in families:
        config = transformers.AutoConfig.for_model(family)
        with torch.device("meta"):
            model = transformers.AutoModelForCausalLM.from_config(config)
        config.architectures = [type(model).__name__]
        config.save_pretrained(Path(folder) / family)
        counts[family] = sum(parameter.numel() for parameter in model.parameters())
    return counts
