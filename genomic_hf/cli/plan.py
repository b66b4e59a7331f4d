"""Estimate the memory of LoRA training, and print the cheapest command that fits.

Example:
  genomic-hf plan --model_size 7b --gpus 4 --gpu_memory 80
"""

from dataclasses import dataclass

from genomic_hf.common.errors import InputError
from genomic_hf.common.flags import parse_flags, take
from genomic_hf.common.options import BackboneOptions, flag, window_flag

_COUNT, _GIGABYTES = (1, 65_536), (0.1, 1e6)


@dataclass(kw_only=True)
class Options(BackboneOptions):
    window: int | None = window_flag("Bases in a window. Default: 8192, or 1024 for small models.")
    per_device_train_batch_size: int = flag(
        1, "Windows on a device at a time.", aliases=["--batch_size"], within=_COUNT
    )
    lora_rank: int = flag(16, "The rank of each update.", within=_COUNT)
    gpus: int | None = flag(None, "GPUs on the node. Default: those found here.", within=_COUNT)
    gpu_memory: float | None = flag(None, "GB on each GPU.", within=_GIGABYTES)
    host_memory: float | None = flag(
        None, "GB on the host. Default: this machine's, or 128 a GPU.", within=_GIGABYTES
    )
    table: bool = flag(False, "Print a Markdown table of common hardware instead.")


def main(argv: list[str]) -> None:
    given = parse_flags(argv, [Options], __doc__)
    repeated = {"model", "model_size", "layer", "per_device_train_batch_size", "lora_rank"}
    repeated |= {"fp8", "ops_implementation"}
    flags = [
        word for name in sorted(repeated & given.keys()) for word in (f"--{name}", str(given[name]))
    ]
    options = take(Options, given)
    from dataclasses import replace

    from genomic_hf.architecture.configuration import Tap
    from genomic_hf.hub.sources import chosen_model
    from genomic_hf.hub.stored import StoredModel
    from genomic_hf.launch.devices import Devices, default_dtype, detect_devices, device_kind
    from genomic_hf.launch.memory import Workload
    from genomic_hf.launch.plan import describe_plan, hardware_table

    if options.table:
        print(*hardware_table(), sep="\n")
        return
    devices = detect_devices(device_kind(), options.gpus)
    if options.gpu_memory:
        devices = Devices("cuda", devices.count, options.gpu_memory * 1e9, devices.count * 128e9)
    elif options.gpus and devices.kind != "cuda":
        raise InputError("There is no GPU here to measure, so give --gpu_memory with --gpus.")
    if options.host_memory:
        memory = devices.memory if devices.kind == "cuda" else options.host_memory * 1e9
        devices = replace(devices, memory=memory, host_memory=options.host_memory * 1e9)
    name = chosen_model(options, own_data=True)
    config = StoredModel.describe(name).config()
    work = Workload(
        config,
        blocks=Tap.parse_list(options.layer, config)[-1].block + 1,
        window=options.window or config.default_window,
        batch=options.per_device_train_batch_size,
        lora_rank=options.lora_rank,
        quantize=None if options.quantize == "none" else options.quantize,
        element_size=default_dtype(config.hidden_size, devices.kind).itemsize,
        is_lean=devices.kind == "cuda" and options.ops_implementation != "plain",
        holds_scores=devices.kind == "mps",
    )
    first, *rest = describe_plan(work, devices, flags)
    print(f"{name}: {first}", *rest, sep="\n")
