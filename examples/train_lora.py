"""Fine-tune Evo 2 with LoRA to mark each base as exon or not, then test it and save it.

With no arguments it trains the small `demo` model on the example data. It takes the flags of
`genomic-hf train`, and runs under python, accelerate launch, torchrun and deepspeed.
"""

from genomic_hf import ExonTrainer, LoraJob

if __name__ == "__main__":
    with LoraJob.from_command_line(__doc__) as job:
        trainer = ExonTrainer(
            model=job.load_model(),
            args=job.args,
            train_dataset=job.dataset["train"],
            eval_dataset=job.dataset["validation"],
        )
        trainer.train()
        job.finish(trainer)
