"""Train an exon adapter on your own genome, step by step through the Python API."""

import argparse

from peft import LoraConfig
from transformers import set_seed

from genomic_hf import (
    Evo2ForExonClassification,
    Evo2PeftModel,
    ExonTrainer,
    ExonTrainingArguments,
    load_exon_dataset,
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fasta")
    parser.add_argument("annotation", help="GTF, GFF3, GFF2 or BED.")
    parser.add_argument("--model", default="demo", help="Such as evo2_7b. Default: demo.")
    parser.add_argument("--output_dir", default="my-adapter")
    flags = parser.parse_args()

    set_seed(42)
    model = Evo2ForExonClassification.from_pretrained(flags.model)
    is_small = model.config.is_small
    # Validation and test take the last sequences; `eval_chromosomes=` and so on name others.
    dataset = load_exon_dataset(flags.fasta, flags.annotation, window=model.config.default_window)

    trainer = ExonTrainer(
        model=Evo2PeftModel(model, LoraConfig(r=16, lora_alpha=32, lora_dropout=0.1)),
        args=ExonTrainingArguments(
            output_dir=flags.output_dir,
            learning_rate=3e-3 if is_small else 2e-4,
            per_device_train_batch_size=4 if is_small else 1,
            eval_steps=0.5,
        ),
        train_dataset=dataset["train"],
        eval_dataset=dataset["validation"],
    )
    trainer.train()
    trainer.save_model()
    scores = trainer.evaluate(dataset["test"], metric_key_prefix="test")
    print(f"Test AUROC {scores['test_auroc']:.3f}, MCC {scores['test_mcc']:.3f}.")
    print(f"Next: genomic-hf predict {flags.output_dir} --fasta NEW_GENOME")
