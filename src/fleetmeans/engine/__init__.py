"""The iteration driver, the choice of strategy, buffers and threads. See docs/architecture.md."""
