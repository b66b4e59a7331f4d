#!/usr/bin/env bash
# Set up a fresh GPU pod from a checkout, check that it trains, and print the plan for the 7B.
# Usage: bash examples/setup_runpod.sh [VOLUME]    (default /workspace, which outlives the pod)
set -euo pipefail

volume=${1:-/workspace}
checkout=$(cd "$(dirname "$0")/.." && pwd)

if ! nvidia-smi --query-gpu=name,memory.total --format=csv,noheader; then
  echo "No NVIDIA GPU was found." >&2
  exit 2
fi

# DeepSpeed asks nvcc for the CUDA version when it is imported.
extras=quantize,fp8
if command -v nvcc >/dev/null || [ -x /usr/local/cuda/bin/nvcc ]; then
  extras+=,deepspeed
else
  echo "This image has no CUDA toolkit, so DeepSpeed is left out. A 'devel' image has one." >&2
fi

mkdir -p "$volume"
# The image's own torch fits its driver, so the environment is to see it.
python3 -m venv --system-site-packages "$volume/venv"
# Arc's weights must land on the volume: the container's own disk is small.
cat >"$volume/genomic_hf.env" <<SETTINGS
source "$volume/venv/bin/activate"
export HF_HOME="$volume/huggingface"
export PYTORCH_ALLOC_CONF=expandable_segments:True
SETTINGS
# shellcheck source=/dev/null
source "$volume/genomic_hf.env"

pip install -e "${checkout}[$extras]" tensorboard
python -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "torch cannot use the GPU; is the driver too old?")'
genomic-hf train --max_steps 20 --output_dir "$volume/setup-check" --overwrite_output_dir
genomic-hf plan --model_size 7b

echo "Ready. In each new shell: source $volume/genomic_hf.env"
echo "Next, check Arc's weights on this GPU: genomic-hf verify evo2_7b"
