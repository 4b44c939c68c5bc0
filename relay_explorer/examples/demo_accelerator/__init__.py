"""The codegen of `examples.accelerator`. It needs only TVM and NumPy, as a user's own would."""
