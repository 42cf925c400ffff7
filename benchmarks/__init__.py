"""Speed and memory targets, measured side by side with the peers. Run `python -m benchmarks`."""
