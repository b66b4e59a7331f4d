"""Train a gene finder, then test it and save it.

With no arguments it trains the small `demo` model on the example data. It takes the flags of
`genomic-hf train-genes`, and runs under python, accelerate launch, torchrun and deepspeed.
"""

from genomic_hf import GeneJob

if __name__ == "__main__":
    with GeneJob.from_command_line(__doc__) as job:
        job.run()
