"""Models and an accelerator to try the explorer on."""
