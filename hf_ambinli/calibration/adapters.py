"""Merge PEFT adapters, since a calibration can be folded only into plain weights."""

import copy
from typing import Any

from ..core.models import quiet_transformers
from .head import cannot_fold


def without_adapters(model: Any) -> Any:
    """The model itself if it has no adapters, and otherwise a merged float32 copy."""
    if not getattr(model, "peft_config", None):
        return model
    from peft import PeftModel

    if any(config.is_prompt_learning for config in model.peft_config.values()):
        raise cannot_fold(model, "its learned prompts cannot be merged into its weights", "Use LoRA")
    if getattr(model, "is_quantized", False):
        raise cannot_fold(model, "it is quantized", "Load its adapter on unquantized weights")
    merged = copy.deepcopy(model).float()
    try:
        return merged.merge_and_unload() if isinstance(merged, PeftModel) else _merge_layers(merged)
    except (ValueError, TypeError, AttributeError, NotImplementedError) as error:
        raise cannot_fold(model, f"its adapters cannot be merged ({error})", "Use LoRA") from error


def _merge_layers(model: Any) -> Any:
    """For adapters that transformers loaded itself, for which it has no `merge_and_unload`."""
    from peft.tuners.tuners_utils import BaseTunerLayer
    from peft.utils import ModulesToSaveWrapper

    # Children before parents, since a saved module may hold adapted layers.
    for name, module in reversed(list(model.named_modules())):
        if isinstance(module, ModulesToSaveWrapper):
            model.set_submodule(name, module.unload_and_optionally_merge_module(True, False, None))
        elif isinstance(module, BaseTunerLayer):
            module.merge()
            model.set_submodule(name, module.get_base_layer())
    # A new object, since this one would still save itself as an adapter.
    with quiet_transformers():
        plain = type(model).from_pretrained(
            None, config=model.config, state_dict=model.state_dict(), dtype=model.dtype
        )
    plain.name_or_path = model.name_or_path
    return plain.to(model.device)
