"""TransformerLens's side of the patching benchmark. It runs in an environment of its own."""

import torch
from transformer_lens import patching
from transformer_lens.model_bridge import TransformerBridge

from benchmarks.harness import each_timed


def patch_each(name: str, groups: list[list[dict[str, str]]]) -> list[tuple[float, list]]:
    """For each group of prompts, run as one batch: the seconds, and each head's mean score once it is patched."""
    model = TransformerBridge.boot_transformers(name, device="cpu")

    @torch.no_grad()
    def scores(group: list[dict[str, str]]) -> list:
        source, corrupted, answer, contrast = (
            model.to_tokens([prompt[part] for prompt in group], prepend_bos=False)
            for part in ("source", "corrupted", "answer", "contrast")
        )

        def log_odds(logits: torch.Tensor) -> torch.Tensor:
            return (logits[:, -1].gather(1, answer) - logits[:, -1].gather(1, contrast)).mean()

        _, cache = model.run_with_cache(corrupted)
        return patching.get_act_patch_attn_head_out_all_pos(model, source, cache, log_odds).flatten().tolist()

    return each_timed(scores, [{"group": group} for group in groups])
