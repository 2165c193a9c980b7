"""Speed and faithfulness, measured beside the peers. Run `python -m benchmarks`."""
