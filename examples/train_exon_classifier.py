"""Train an exon head on cached embeddings of a frozen Evo 2, one head for each --layer.

With no arguments it uses the small `demo` model and the example data. It takes the flags of
`genomic-hf train-head`, and runs under python, accelerate launch, torchrun and deepspeed.
"""

from genomic_hf import ExonTrainer, HeadJob

if __name__ == "__main__":
    with HeadJob.from_command_line(__doc__) as job:
        trainers = []
        for layer, embedded in job.embed().items():
            trainer = ExonTrainer(
                model=job.new_head(layer),
                args=job.args_for(layer),
                train_dataset=embedded["train"],
                eval_dataset=embedded["validation"],
            )
            trainer.train()
            trainers.append(trainer)
        job.finish(trainers)
