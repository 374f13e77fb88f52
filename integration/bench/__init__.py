"""The benchmarks. `README.md` in this folder says which module is which."""
