"""The slow imports, done once in the process that all others are forked from."""

import atexit
import gc
from importlib import import_module

from genomic_hf.common import patches

patches.import_bitsandbytes()
for name in (
    "forked",
    "deepspeed",
    "genomic_hf.tasks.exons.head_job",
    "genomic_hf.tasks.genes.job",
    "genomic_hf.tasks.next_base.job",
    "genomic_hf.tasks.sequences.job",
):
    import_module(name)
# A child's collector would otherwise walk, and so copy, every page of these.
gc.freeze()
atexit.register(gc.unfreeze)
