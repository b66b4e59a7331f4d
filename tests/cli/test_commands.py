import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from samples import LIBRARY_NOISE, ROOT, SPLITS, read_json

from genomic_hf.cli import COMMANDS
from genomic_hf.common.files import ASSETS
from genomic_hf.hub.fingerprint import weights_fingerprint
from genomic_hf.tasks.exons.options import LORA_FLAGS
from genomic_hf.training.flags import parse_training_flags


@pytest.mark.parametrize("command", COMMANDS)
def test_each_commands_help_has_its_purpose_and_an_example_with_known_flags(cli, command):
    text = cli(command, "--help").out
    assert text.split("\n\n")[1].splitlines()[0] in cli("--help").out
    example = re.search(f"Example:\n  genomic-hf {command} (.*)", text)[1]
    assert all(
        f"  {flag} " in text or flag == "--output_dir" for flag in re.findall(r"--\w+", example)
    )


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ("trian", "Unknown command 'trian'"),
        ("train --lora_rnk 4", "did you mean --lora_rank?"),
        ("train --fasta no.fa --annotation no.gtf", "no.fa does not exist"),
        ("train --fasta no.fa", "go together"),
        ("train --model evo3", "Unknown model 'evo3'"),
        ("train --model nobody/nothing", "the Hub did not give it"),
        ("train --chromosomes 7", "no sequence '7'"),
        ("train --target_modules q_proj query", "query matches nothing"),
        ("train --lora_rank 0", "at least 1"),
        ("train --window many", "invalid int"),
        ("train --pos_weight 0", "above 0"),
        ("train --profile mine", "neither a file nor one of"),
        ("train --label_smoothing_factor 0.1", "does not support"),
        ("train --resume_from_checkpoint", "no whole checkpoint"),
        ("train-lm --full --quantize nf4", "cannot be trained"),
        ("convert no.pt out", "neither a checkpoint"),
        ("push . user/repo", "not a finished model"),
    ],
)
def test_a_mistake_exits_2_with_its_cause_and_writes_nothing(cli, argv, message):
    assert message in cli(*argv.split(), status=2).err
    assert not list(Path().iterdir())


def test_a_yaml_file_stands_in_for_flags_and_the_command_line_wins():
    Path("run.yaml").write_text(
        "chromosomes: [1, 2]\nlearning_rate: 1e-4\nsave_strategy: no\n"
        "fp8: off\nbf16: true\nseed: 1\n"
        "target_modules: [q_proj, k_proj]\n",
        encoding="utf-16",
    )
    assert parse_training_flags(["run.yaml", "--seed", "2"], LORA_FLAGS) == {
        "chromosomes": "1,2",
        "learning_rate": 1e-4,
        "save_strategy": "no",
        "fp8": "off",
        "bf16": True,
        "seed": 2,
        "target_modules": "q_proj,k_proj",
    }


def test_the_head_example_runs_and_no_library_speaks():
    argv = [
        sys.executable,
        ROOT / "examples" / "train_exon_classifier.py",
        *SPLITS,
        "--max_steps",
        2,
    ]
    result = subprocess.run(list(map(str, argv)), capture_output=True, text=True, check=True)
    assert "genomic-hf predict outputs/head" in result.stdout
    assert Path("outputs/head/report.html").is_file()
    assert not LIBRARY_NOISE.findall(result.stdout + result.stderr)


def test_a_built_wheel_trains_with_a_named_profile_outside_the_checkout():
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", ".", ROOT], check=True
    )
    with zipfile.ZipFile(next(Path().glob("*.whl"))) as wheel:
        wheel.extractall()  # `-m` looks in the working folder first.
    argv = [
        sys.executable,
        "-m",
        "genomic_hf",
        "train",
        *SPLITS,
        "--max_steps",
        1,
        "--profile",
        "a100_zero2",
    ]
    result = subprocess.run(list(map(str, argv)), capture_output=True, text=True, check=True)
    assert not LIBRARY_NOISE.findall(result.stdout + result.stderr)
    assert str(Path.cwd()) in read_json("outputs/lora/run.json")["deepspeed_config"]


def test_the_demo_is_small_and_never_changes():
    assert sum(path.stat().st_size for path in (ASSETS / "demo").iterdir()) < 3e6
    # Users' adapters refuse any other weights.
    assert weights_fingerprint(ASSETS / "demo") == "97ae33fb1ed0e720b0741545f90918d7"
