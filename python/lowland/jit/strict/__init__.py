"""Under `--cuda`, what Triton 3.9 refuses for the simulated GPU is refused, so that a kernel that runs here also
compiles there. Each rule only adds an error: none changes what a kernel computes."""
