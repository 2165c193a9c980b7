"""A classifier of made-up machine readings. A fault is a short burst in one sensor.

python examples/sensors.py
heedmap app --model sensors=examples/sensors.py:build
"""

import torch
from torch import nn

import heedmap

SENSORS = ["temperature", "vibration", "pressure", "current"]
STATES = ["overheating", "worn bearing", "healthy"]
STEPS = 24


class SensorClassifier(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.project = nn.Linear(len(SENSORS), width)
        self.positions = nn.Parameter(0.1 * torch.randn(64, width))
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(width, 2, 32, 0.0, batch_first=True), 2)
        self.head = nn.Linear(width, len(STATES))

    def forward(self, readings):  # [batch, step, sensor]
        states = self.project(readings) + self.positions[: readings.shape[1]]
        return self.head(self.encoder(states).mean(dim=1))


def machines(states, starts):
    """Noise, with a burst of three steps in the temperature or the vibration of a faulty machine."""
    is_burst = (torch.arange(STEPS) - starts[:, None] - 1).abs() <= 1
    is_faulty = nn.functional.one_hot(states, len(SENSORS)) * (states < 2)[:, None]
    return 0.3 * torch.randn(len(states), STEPS, len(SENSORS)) + 2 * is_burst[:, :, None] * is_faulty[:, None]


def build(steps=80):
    torch.manual_seed(0)
    network = SensorClassifier()
    optimiser = torch.optim.Adam(network.parameters(), lr=5e-3)
    for _ in range(steps):
        states = torch.randint(len(STATES), (32,))
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(machines(states, torch.randint(STEPS - 2, (32,)))), states).backward()
        optimiser.step()
    example = {"readings": machines(torch.tensor([1]), torch.tensor([14])).round(decimals=2)}
    return heedmap.wrap(network, example=example, feature_names=SENSORS, class_names=STATES)


if __name__ == "__main__":
    result = build().explain(machines(torch.tensor([0]), torch.tensor([5])))
    print(result)
    print("Wrote", heedmap.export(result, "sensors.html"))
