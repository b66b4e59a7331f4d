import csv
from pathlib import Path

import forked
import numpy as np
import pytest
import torch
from datasets import ClassLabel, Dataset, DatasetDict
from peft import LoraConfig, get_peft_model
from samples import random_dna, read_json, reverse_complement, write_fasta
from sklearn import metrics
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
    pipeline,
)

from genomic_hf import Evo2Config, InputError, SequenceJob
from genomic_hf.tasks.sequences.data import read_data
from genomic_hf.tasks.sequences.options import SequenceOptions

TEXTS = [random_dna(20 + index % 30, index) for index in range(120)]
SHARES = [round((text.count("G") + text.count("C")) / len(text), 3) for text in TEXTS]
CLASSES = ["Rich" if share > 0.5 else "poor" for share in SHARES]
QUICK = (
    "--model",
    "demo",
    "--layer",
    0,
    "--max_steps",
    25,
    "--eval_steps",
    25,
    "--learning_rate",
    0.02,
)


def csv_of(*columns, titles="sequence,label"):
    return "\n".join([titles, *(",".join(map(str, row)) for row in zip(*columns, strict=True)), ""])


def read(content, **options):
    if isinstance(content, str | bytes):
        Path("t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        content = "t.csv"
    return read_data(SequenceOptions(table=content, **options), Evo2Config())


def rows(content, **options):
    data = read(content, **options)
    return {name: split[:] for name, split in data.dataset.items()}


def predictions():
    with Path("predictions/predictions.tsv").open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def test_a_table_as_it_may_be_saved_gives_the_same_rows():
    for labels in (CLASSES, SHARES):
        clean = csv_of(TEXTS, labels)
        european = clean.replace(",", ";").replace(".", ",").replace("\n", ";;\r\n;;\r\n")
        dataset = Dataset.from_dict({"dna": TEXTS, "activity": labels})
        dataset.to_parquet("t.parquet")
        dataset.save_to_disk("folder")
        for content in (
            f"Screen 3, 2026;;\n{european}".encode("utf-8-sig"),
            clean.replace(",", "\t").swapcase().encode("utf-16"),
            csv_of(range(120), labels, TEXTS, titles=",Activity,Insert"),
            *(dataset, Path("t.parquet"), Path("folder")),
        ):
            assert rows(content) == rows(clean)


@pytest.mark.parametrize(
    ("labels", "problem", "names", "first"),
    [
        ([10, "2.0", 2], "single_label_classification", ["2", "10"], 1),
        (["a|B", "b", ""], "multi_label_classification", ["a", "B"], [1, 1]),
        (['"[1, 0]"', '"[0, 0]"'], "multi_label_classification", ["label_0", "label_1"], [1, 0]),
        (list(range(-100, 20)), "regression", ["label"], [-100]),
    ],
)
def test_the_kind_of_label_follows_from_the_values(labels, problem, names, first):
    data = read(csv_of(TEXTS, (labels * 60)[:120]))
    assert (data.labels.problem, data.labels.names) == (problem, names)
    found = {r["sequence"]: r["labels"] for split in data.dataset.values() for r in split}
    assert found[TEXTS[0]] == first


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (csv_of(TEXTS, ['"1,234"'] + [5] * 119), "line 2: the comma in '1,234' could mark"),
        (csv_of(TEXTS, [*SHARES[1:], "n.d."]), "line 121: the label 'n.d.' is not a number"),
        (csv_of(TEXTS, ["", *CLASSES[1:]]), "line 2: the label is missing"),
        (csv_of(TEXTS, ['"Rich,poor"', *CLASSES[1:]]), "line 2: .* one class or several"),
        (csv_of([*TEXTS[1:], "ACGT-A"], CLASSES), "line 121: the sequence holds '-'"),
        (csv_of(TEXTS, CLASSES, SHARES, titles="sequence,a,b"), "Name it with --label_column"),
        (csv_of(TEXTS, CLASSES, SHARES), "line 2: the row has 3 cells|needs a header"),
        (csv_of(TEXTS, CLASSES).partition("\n")[2], "needs a header row"),
    ],
    ids=range(8),
)
def test_what_is_ambiguous_is_named_with_its_row(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_copies_stay_in_one_split_and_are_reported_between_given_tables():
    data = read(csv_of(TEXTS + list(map(reverse_complement, TEXTS)), CLASSES * 2))
    for split in data.dataset.values():
        assert set(split["sequence"]) == set(map(reverse_complement, split["sequence"]))
    assert not data.warnings
    Path("test.csv").write_text(csv_of([reverse_complement(TEXTS[0]), "ACGTACGTAC"], CLASSES[:2]))
    splits = ["train"] * 100 + ["val"] * 20
    data = read(
        csv_of(TEXTS, CLASSES, splits, titles="sequence,label,split"), test_table="test.csv"
    )
    assert data.splits["validation"].sequences == TEXTS[100:]
    assert "1 of 2 test sequences are in the train data" in data.warnings[0]


def test_two_classes_from_training_to_the_hub(cli, hub, token):
    Path("t.csv").write_text(csv_of(TEXTS[:80], CLASSES[:80]))
    Path("test.csv").write_text(csv_of(TEXTS[80:], CLASSES[80:]))
    flags = "--table", "t.csv", "--test_table", "test.csv", "--output_dir", "run"
    forked.run("train-sequences", *flags, *QUICK, ranks=2)
    cli("predict", "run", "--table", "test.csv")
    found, results = predictions(), read_json("run/test_results.json")
    chances, called = ([row[key] for row in found] for key in ("probability_Rich", "prediction"))
    chances, truth = np.array(chances, float), np.array(CLASSES[80:]) == "Rich"
    assert results["test_auroc"] == pytest.approx(metrics.roc_auc_score(truth, chances))
    assert results["test_mcc"] == pytest.approx(metrics.matthews_corrcoef(CLASSES[80:], called))
    assert min(results["test_auroc"], results["kmer_baseline"]["auroc"]) > 0.75
    assert "k-mer regression" in Path("run/report.html").read_text()
    cli("evaluate", "run", "--table", "test.csv")
    assert read_json("evaluation/test_results.json")["test_f1"] == results["test_f1"]
    assert "at least" in cli("evaluate", "run", "--table", "t.csv", "--output_dir", "leak").err
    # One at a time there is no padding.
    fasta = write_fasta(
        "r.fa", **{f"={i}": reverse_complement(x) for i, x in enumerate(TEXTS[80:])}
    )
    cli("merge", "run", "merged")
    cli("predict", "merged", "--fasta", fasta, "--batch_size", 1, "--overwrite_output_dir")
    assert [float(row["probability_Rich"]) for row in predictions()] == pytest.approx(
        chances, abs=1e-4
    )
    assert predictions()[0]["name"] == "'=0"
    cli("push", "run", "classifier")
    answers = pipeline("text-classification", "tester/classifier")(TEXTS[80:84], batch_size=4)
    assert [answer["label"] for answer in answers] == called[:4]
    assert answers[0]["score"] == pytest.approx(max(chances[0], 1 - chances[0]), abs=1e-4)


def test_numbers_are_predicted_in_the_users_units(cli):
    values = [1000 * share - 600 for share in SHARES]
    Path("t.csv").write_text(csv_of(TEXTS, values))
    cli("train-sequences", "--table", "t.csv", "--test_table", "t.csv", *QUICK)
    cli("predict", "outputs/sequences", "--table", "t.csv")
    found, results = (
        [float(row["prediction"]) for row in predictions()],
        read_json("outputs/sequences/test_results.json"),
    )
    assert results["test_r2"] == pytest.approx(metrics.r2_score(values, found), abs=1e-4)
    assert results["test_r2"] > 0.5


def test_several_labels_from_a_dataset_with_its_own_splits():
    labels = [
        [int(share > 0.5)] + [2] * ("AAA" in text)
        for text, share in zip(TEXTS, SHARES, strict=True)
    ]
    dataset = Dataset.from_dict({"sequence": TEXTS, "labels": labels})
    dataset = dataset.cast_column("labels", [ClassLabel(names=["poor", "rich", "run"])])
    table = DatasetDict(train=dataset.select(range(90)), test=dataset.select(range(90, 120)))
    results = SequenceJob(table=table, model="demo", layer=0, max_steps=2, output_dir="run").run()
    model = AutoModelForSequenceClassification.from_pretrained("run")
    inputs = AutoTokenizer.from_pretrained("run")(TEXTS[90:], padding=True, return_tensors="pt")
    truth = [[index in row for index in range(3)] for row in labels[90:]]
    assert list(model.config.id2label.values()) == ["poor", "rich", "run"]
    chances = model(**inputs).logits.sigmoid().detach()
    assert results["test_auroc"] == pytest.approx(metrics.roc_auc_score(truth, chances))


def test_stock_trainer_and_peft_train_it_and_predict_runs_the_result(cli):
    tokenizer, updates = AutoTokenizer.from_pretrained("demo"), []
    data = [tokenizer(text) | {"label": index % 3} for index, text in enumerate(TEXTS[:4])]
    for batch in (4, 1):
        torch.manual_seed(0)
        base = AutoModelForSequenceClassification.from_pretrained(
            "demo", num_labels=3, exon_layer=0
        )
        model = get_peft_model(base, LoraConfig(task_type="SEQ_CLS"))
        sizes = {"per_device_train_batch_size": batch, "gradient_accumulation_steps": 4 // batch}
        args = TrainingArguments(
            max_steps=1, optim="sgd", learning_rate=1, max_grad_norm=0, **sizes
        )
        Trainer(model, args, train_dataset=data, processing_class=tokenizer).train()
        updates.append(
            model.eval()(**tokenizer(TEXTS[0], return_tensors="pt")).logits[0].softmax(0)
        )
    torch.testing.assert_close(*updates)
    model.save_pretrained("stock")
    cli("predict", "stock", "--fasta", write_fasta("r.fa", r=TEXTS[0]))
    assert float(predictions()[0]["probability_2"]) == pytest.approx(updates[1][2].item(), abs=1e-5)
