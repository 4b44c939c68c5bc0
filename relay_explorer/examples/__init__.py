"""Models and an accelerator to try the explorer on. Nothing in the package imports these."""
