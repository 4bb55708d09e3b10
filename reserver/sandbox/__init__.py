"""A throwaway cluster, and the kit that the demo, the tests and the benchmarks drive it with."""
