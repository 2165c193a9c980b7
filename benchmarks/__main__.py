"""Run the speed benchmarks, all or those named, and print one Markdown table."""

import argparse
from importlib import import_module
from pathlib import Path

import torch

from benchmarks.harness import HEADER, Scale, Unavailable, show

NAMES = sorted(path.stem.removesuffix("_speed") for path in Path(__file__).parent.glob("*_speed.py"))

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(NAMES)}")
parser.add_argument("--quick", action="store_true", help="use fewer inputs")
arguments = parser.parse_args()
if unknown := set(arguments.names) - set(NAMES):
    parser.error(f"no benchmark is named {min(unknown)}")

torch.set_num_threads(1)
print(HEADER)
for name in arguments.names or NAMES:
    try:
        show(import_module(f"benchmarks.{name}_speed").rows(Scale(arguments.quick)))
    except Unavailable as reason:
        print(f"| {name} | not run: {reason} | | | | | | |")
