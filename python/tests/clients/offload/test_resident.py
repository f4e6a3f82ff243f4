"""Fine-tuning in a fraction of the memory that it needs. As a program, this is the process that does so."""

import re
import subprocess
import sys
from pathlib import Path

import torch
from nets import net, train, with_adamw

import xmem

MIB = 1 << 20
WIDTH, DEPTH = 512, 64  # a MiB in each layer
LIMIT = HOST_LIMIT = 8 * MIB
NEED = 4 * DEPTH * MIB  # weights, gradients and two moments


def loss_of(model, step):
    batch = torch.randn(8, WIDTH, generator=torch.Generator().manual_seed(step))
    return model(batch.to(model[0].weight.device)).square().mean()


def resident_bytes(key):
    return int(re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


def finetune(device, folder, depth):
    with torch.device("meta"):
        model, optimizer = with_adamw(net(WIDTH, depth), fused=True)
    host = xmem.Pool(kind="pinned", limit=HOST_LIMIT, spill_to=folder)
    xmem.load_model(model, folder.parent / "base.safetensors", host, strict=False)
    xmem.offload(model, optimizer, limit=LIMIT, device=device)
    train(model, optimizer, steps=2, loss_of=loss_of)
    xmem.save(model.state_dict(), folder.parent / "tuned.safetensors")
    if device == "cpu":  # which reads each weight at its address
        torch.save(model.state_dict(), folder.parent / "tuned.pt")


def test_the_process_stays_small_and_no_bit_changes(device, folder):
    model = net(WIDTH, DEPTH).bfloat16()
    xmem.save(model.state_dict(), folder.parent / "base.safetensors")
    run = subprocess.run(
        [sys.executable, __file__, device, folder], capture_output=True, text=True, timeout=300, check=False
    )
    assert run.returncode == 0, run.stderr
    if device == "cpu":  # a GPU's driver takes host memory as it pleases
        assert int(run.stdout) < LIMIT + HOST_LIMIT + 64 * MIB < NEED / 3
    train(*with_adamw(model.to(device, torch.float32), fused=True), steps=2, loss_of=loss_of)
    tuned = xmem.load(folder.parent / "tuned.safetensors", device)
    assert all(torch.equal(tuned[name], x) for name, x in model.state_dict().items())


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.use_deterministic_algorithms(sys.argv[1] == "cuda")
    finetune(sys.argv[1], Path(sys.argv[2]), 1)  # which loads the libraries' code
    before = resident_bytes("VmRSS")
    finetune(sys.argv[1], Path(sys.argv[2]), DEPTH)
    if sys.argv[1] == "cpu":
        print(resident_bytes("VmHWM") - before)
