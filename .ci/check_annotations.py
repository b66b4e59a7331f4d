"""`genomic-hf labels` on each real annotation in a folder, against its expected.tsv."""

import csv
import subprocess
import sys
from pathlib import Path

folder, wrong = Path(sys.argv[1]), 0
with (folder / "expected.tsv").open() as table:
    for row in csv.DictReader(table, delimiter="\t"):
        argv = [sys.executable, "-m", "genomic_hf", "labels", folder / row["file"]]
        result = subprocess.run(argv, capture_output=True, text=True)
        bed = [line.split("\t") for line in result.stdout.splitlines()]
        figures = [str(len(bed)), str(sum(int(end) - int(start) for _, start, end in bed))]
        found = {0: figures, 2: ["error", "error"]}.get(result.returncode, ["crash"])
        right = found == [row["intervals"], row["bases"]]
        wrong += not right
        print("ok   " if right else "WRONG", row["file"], *found)
sys.exit(bool(wrong))
