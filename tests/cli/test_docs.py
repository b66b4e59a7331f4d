"""What the docs tell a user to type, runs."""

import re
import shlex
import subprocess
from pathlib import Path

import forked
import pyarrow.parquet as pq
import pytest
from samples import ROOT, SPLITS, example_bases, read_json, write_fasta

from genomic_hf.common.options import REFUSED_TRAINING_FLAGS

# Appended, so that each takes seconds.
QUICK = {
    "train": (*SPLITS, "--max_steps", 2),
    "train-sequences": ("--max_steps", 2, "--layer", 0, "--eval_strategy", "no"),
    "variants": ("--window", 64),
}


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def follow(page, cli):
    for line in "".join(blocks(page, "bash")).replace("\\\n", "").splitlines():
        if not line.startswith("genomic-hf"):
            subprocess.run(line, shell=True, check=True)
            continue
        line, _, output = line.replace("--regions chr1_e", "--regions chr1_e:1-3000").partition(">")
        argv = shlex.split(line)[1:]
        printed = cli(*argv, *QUICK.get(argv[0], ())).out
        if output:
            Path(output.strip()).write_text(printed)


def test_the_tutorial(cli, hub, token):
    Path("genomic_hf").symlink_to(ROOT / "genomic_hf")
    follow("tutorial.md", cli)
    assert Path("labels.bed").read_text().startswith("chr1_a\t")
    assert "adapter_model.safetensors" in hub.repos["USER/cress-exons"]
    first, second = (Path(x, "exon_probability.bw") for x in ("predictions", "from-the-hub"))
    assert first.read_bytes() == second.read_bytes()


def test_the_variants_page(cli):
    follow("variants.md", cli)
    assert len(Path("scan.tsv").read_text().splitlines()) == 1 + 3 * 60
    assert Path("scan.svg").is_file()


def test_the_sequences_page(cli):
    follow("sequences.md", cli)
    rows = [row.split("\t") for row in Path("predictions/predictions.tsv").read_text().splitlines()]
    assert rows[0] == ["name", "prediction", "probability_exon", "probability_other"]
    assert [row[0] for row in rows[1:]] == ["first", "second"]


def test_the_embeddings_page(cli):
    follow("embeddings.md", cli)
    table = pq.read_table("records.parquet")
    assert (table.column_names, len(table)) == (["name", "blocks.2", "blocks.5"], 2)


@pytest.mark.parametrize("page", ["training.md", "models.md"])
def test_the_python_runs(page):
    (snippet,) = blocks(page, "python")
    exec(snippet, names := {})
    assert names["model"].config.hidden_size == 64


def test_the_example_for_ones_own_data(cli):
    write_fasta("mine.fa", **{x: example_bases(f"chr1_{x}", 0, 2000) for x in "abc"})
    Path("mine.bed").write_text("".join(f"{x}\t300\t900\n" for x in "abc"))
    script = ROOT / "examples" / "train_own_data.py"
    assert "Test AUROC" in forked.run(script, "mine.fa", "mine.bed", function=forked.script).out
    assert read_json("my-adapter/config.json")["exon_training"]["files"] == ["mine.fa", "mine.bed"]
    assert "not calibrated" not in cli("predict", "my-adapter", "--fasta", "mine.fa").err


def test_the_refused_flags_are_listed_and_every_link_leads_somewhere():
    listed = (ROOT / "docs" / "training.md").read_text()
    assert all(f"`--{name}`" in listed for name in REFUSED_TRAINING_FLAGS)
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in titles]
