"""Each long command is killed, or meets a full disk, at a random one of its writes."""

import errno
import os
import random
import resource
import shutil
import signal
import sys
from pathlib import Path

import forked
import pytest
from samples import SPLITS, contents, example_bases, write_fasta

RECORDS = {name: example_bases(f"chr1_{name}", 0, 900) for name in "bcde"}
STEPS = (*SPLITS, "--layer", 0, "--max_steps", 4, "--save_steps", 2, "--eval_steps", 2)
ONE_BY_ONE = ("--fasta", "../g.fa", "--batch_size", 1)
FOLDER, FILE = ("--overwrite_output_dir", "--output_dir", "."), ("--overwrite_output", "--output")
# Flags, then results. The first result must never be lost or torn.
COMMANDS = {
    "train": (("--model", "{tiny}", *STEPS, *FOLDER), "adapter_model.safetensors"),
    "predict": (("{trained}", *ONE_BY_ONE, *FOLDER), "exons.bed", "exon_probability.bw"),
    "evaluate": (("{trained}", "--chromosomes", "chr1_e:1-900", *FOLDER), "test_results.json"),
    "score": (("--model", "{tiny}", *ONE_BY_ONE, *FILE, "s.tsv"), "s.tsv"),
    "embed": (("--model", "{tiny}", *ONE_BY_ONE, *FILE, "e.parquet"), "e.parquet"),
    "variants": (("{tiny}", "--vcf", "../v.tsv", *ONE_BY_ONE, *FILE, "v.tsv"), "v.tsv"),
}
MINE = {"model-notes.safetensors": b"mine", "checkpoint-7/notes.txt": b"mine too"}


def with_accident(accident, at, folder, *argv):
    """`at` counts what is opened to write, renamed or removed in the folder."""
    os.chdir(folder)
    here, seen = str(Path.cwd()), []

    def watch(event, args):
        writes = event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)
        if not (writes or event in ("os.rename", "os.remove")) or isinstance(args[0], int):
            return
        if not str(Path(os.fsdecode(args[0])).absolute()).startswith(here):
            return
        seen.append(event)
        if accident == "kill" and len(seen) == at:
            os.kill(os.getpid(), signal.SIGKILL)
        if accident == "full" and len(seen) >= at:
            resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))  # for compiled writers
            if writes:
                raise OSError(errno.ENOSPC, "No space left on device")

    sys.addaudithook(watch)
    forked.command(*argv)
    print(len(seen))


def attempt(*args):
    return forked.Ranks(with_accident, *args).wait()


def survives(command, models, trials):
    """`trials` gives the accidents to try, from the count of writes."""
    flags, *results = COMMANDS[command]
    argv = [command, *(str(word).format(**models) for word in flags)]
    write_fasta("g.fa", **RECORDS)
    rows = (f"{name}\t400\t{bases[399]}\t{bases[399]}A\n" for name, bases in RECORDS.items())
    Path("v.tsv").write_text("chromosome\tposition\tref\talt\n" + "".join(rows))
    for name, content in MINE.items():
        Path("old", name).parent.mkdir(parents=True, exist_ok=True)
        Path("old", name).write_bytes(content)
    other = ("--seed", 1) if command == "train" else ("--dtype", "bfloat16")
    assert attempt(None, 0, "old", *argv, *other).status == 0
    writes = int(attempt(None, 0, shutil.copytree("old", "whole"), *argv).out.split()[-1])
    old, whole = contents("old"), contents("whole")
    assert old[results[-1]] != whole[results[-1]]
    for accident, at in trials(writes):
        folder = shutil.copytree("old", f"{accident}-{at}")
        stopped = attempt(accident, at, folder, *argv)
        assert stopped.status in ((-signal.SIGKILL,) if accident == "kill" else (0, 2)), stopped.err
        assert "Traceback" not in stopped.err
        left = contents(folder)
        assert MINE.items() <= left.items()
        assert left.get(results[0]) in (old[results[0]], whole[results[0]], None)
        assert {old[results[0]], whole[results[0]]} & set(left.values())
        has_trained = "uncalibrated/run.json" in left
        more = ["--resume_from_checkpoint"] if has_trained else []
        again = attempt(None, 0, folder, *argv, *more)
        assert again.status == 0, again.err
        left = contents(folder)
        assert (MINE | {name: whole[name] for name in results}).items() <= left.items()
        assert not [name for name in left if name.startswith((".partial", ".progress"))]


@pytest.mark.parametrize("command", COMMANDS)
def test_nothing_is_lost_and_running_again_gives_the_same_result(command, tiny, trained):
    draw = random.Random(command).randint
    survives(
        command,
        {"tiny": tiny, "trained": trained},
        lambda writes: [("kill", draw(1, writes)), ("full", draw(1, writes))],
    )


def test_a_killed_prediction_goes_on_unless_its_input_changed(trained, cli):
    argv = "predict", trained, "--batch_size", 1, "--fasta", Path("g.fa").absolute()
    write_fasta("g.fa", **RECORDS)
    cli(*argv, "--output_dir", "whole")
    Path("killed").mkdir()
    assert attempt("kill", 9, "killed", *argv, "--output_dir", ".").status == -signal.SIGKILL
    shutil.copytree("killed", "changed")
    assert "Going on from saved progress" in cli(*argv, "--output_dir", "killed").err
    assert contents("killed") == contents("whole")
    write_fasta("g.fa", **RECORDS | {"b": RECORDS["e"]})
    assert "Going on" not in cli(*argv, "--output_dir", "changed").err
    cli(*argv, "--output_dir", "fresh")
    assert contents("changed") == contents("fresh") != contents("whole")
