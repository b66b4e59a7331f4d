"""Estimate the memory of LoRA training, and print the cheapest strategy that fits."""

from dataclasses import dataclass

from genomic_hf.errors import InputError
from genomic_hf.flags import parse_flags, take
from genomic_hf.options import BackboneOptions, flag, require_at_least


@dataclass(kw_only=True)
class Options(BackboneOptions):
    window: int | None = flag(None, "Bases in a window. Default: 8192, or 1024 for small models.")
    per_device_train_batch_size: int = flag(
        1, "Windows on a device at a time.", aliases=["--batch_size"]
    )
    lora_rank: int = flag(16, "The rank of each update.")
    gpus: int | None = flag(None, "GPUs on the node. Default: those found here.")
    gpu_memory: float | None = flag(None, "GB on each GPU.")
    host_memory: float | None = flag(None, "GB on the host. Default: this machine's, or 128 a GPU.")
    table: bool = flag(False, "Print a Markdown table of common hardware instead.")


def main(argv: list[str]) -> None:
    given = parse_flags(argv, [Options], __doc__)
    repeated = {"model", "model_size", "layer", "per_device_train_batch_size", "lora_rank", "fp8"}
    flags = [
        word for name in sorted(repeated & given.keys()) for word in (f"--{name}", str(given[name]))
    ]
    options = take(Options, given)
    require_at_least(
        options,
        window=8,
        per_device_train_batch_size=1,
        lora_rank=1,
        gpus=1,
        gpu_memory=0.1,
        host_memory=0.1,
    )
    from dataclasses import replace

    from genomic_hf.launch.devices import Devices, default_dtype, detect_devices, device_kind
    from genomic_hf.launch.memory import Workload
    from genomic_hf.launch.plan import describe_plan, hardware_table
    from genomic_hf.models.configuration import Tap
    from genomic_hf.models.sources import backbone_config, chosen_model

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
    config = backbone_config(name)
    work = Workload(
        config,
        blocks=Tap.parse_list(options.layer, config)[-1].block + 1,
        window=options.window or config.default_window,
        batch=options.per_device_train_batch_size,
        lora_rank=options.lora_rank,
        quantize=None if options.quantize == "none" else options.quantize,
        element_size=default_dtype(config.hidden_size, devices.kind).itemsize,
        checkpointing=not config.is_small,
    )
    first, *rest = describe_plan(work, devices, flags)
    print(f"{name}: {first}", *rest, sep="\n")
