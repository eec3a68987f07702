"""Times a training step of nightglass beside PyTorch's on the CPU, in fp32.

Both start from a batch in memory, at the cfg's size, and end with updated weights. Ours takes the real loss, and
PyTorch's a stand-in. PyTorch runs in both of its memory formats. Prints a Markdown table of median milliseconds.
"""

import argparse
import re
import statistics
import tempfile
from pathlib import Path

import torch
from cpu import take_turns
from cpu_engines import Step
from networks import Floats, Network
from torch_training import Trainable

import nightglass as ng


def load_nightglass(cfg: Path, threads: int, x: Floats) -> Step:
    with tempfile.TemporaryDirectory() as folder:
        whole = Path(folder) / cfg.name
        text = re.sub(r"(?m)^(random|subdivisions|batch) *=.*", "", cfg.read_text())
        whole.write_text(text.replace("[net]", f"[net]\nbatch={len(x)}", 1))
        trainer = ng.Trainer(whole, device="cpu", threads=threads)
    truths = [[[0, 0.3, 0.4, 0.2, 0.3], [0, 0.7, 0.6, 0.4, 0.5]]] * len(x)

    def step() -> list[Floats]:
        trainer.step(x, truths)
        return []

    return step


def load_torch(network: Network, layout: torch.memory_format, x: Floats) -> Step:
    model = Trainable(network).to(memory_format=layout)
    optimiser = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9, weight_decay=5e-4, fused=True)
    images = torch.from_numpy(x).contiguous(memory_format=layout)

    def step() -> list[Floats]:
        optimiser.zero_grad()
        model(images).backward()
        optimiser.step()
        return []

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cfg", type=Path, nargs="+")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)

    print("| Network | nightglass | PyTorch, channels-last | PyTorch, planar |\n|" + "---|" * 4)
    for cfg in options.cfg:
        network = Network(cfg)
        x = network.images(options.batch)
        steps = {
            "ours": load_nightglass(cfg, options.threads, x),
            "channels-last": load_torch(network, torch.channels_last, x),
            "planar": load_torch(network, torch.contiguous_format, x),
        }
        times = map(statistics.median, take_turns(steps, options.runs).values())
        print(f"| {network.name} |", " | ".join(f"{time:.0f}" for time in times), "|", flush=True)


if __name__ == "__main__":
    main()
