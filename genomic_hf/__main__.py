"""`python -m genomic_hf`, which is how torchrun and deepspeed launch the commands."""

from genomic_hf.cli import main

main()
