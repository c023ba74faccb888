"""What the CPU, CUDA and AMD back ends share: writing LLVM's text, and running LLVM."""
