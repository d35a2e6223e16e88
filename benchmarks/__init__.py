"""Scripts behind the figures in docs/benchmarks.md. Run each from the project's root: python -m benchmarks.NAME"""
