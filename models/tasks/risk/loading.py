"""From a checkpoint to the risk task."""

from heedmap.models.checkpoint import Checkpoint
from heedmap.models.data.patients.variables import Variables
from heedmap.models.networks.observation_rnn import NetworkConfig, ObservationRNN
from heedmap.models.tasks.risk.task import RiskTask


def from_checkpoint(checkpoint: Checkpoint, name: str) -> RiskTask:
    config, variables = NetworkConfig(**checkpoint.config["network"]), checkpoint.config["variables"]
    # Checked first, so that a manifest with absurd sizes cannot ask for more memory than its weights fill.
    shapes = [tuple(checkpoint.weights[f"lstm.weight_{side}_l0"].shape) for side in ("ih", "hh")]
    if shapes != [(4 * config.width, 1 + 2 * len(variables)), (4 * config.width, config.width)]:
        raise ValueError("its sizes do not match its weights")
    if config.codes != len(variables):
        raise ValueError("its variables do not match its network")
    network = ObservationRNN(config)
    network.load_state_dict(checkpoint.weights)
    return RiskTask(name, network, Variables.from_config(variables), float(checkpoint.config["horizon_hours"]))
