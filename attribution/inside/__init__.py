"""Where inside a network its answer is made: patching, ablation and the lens."""
