"""Benchmarks. docs/internals/benchmarks.md has their methods and figures."""
