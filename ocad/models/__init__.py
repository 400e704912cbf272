"""One LightningModule for each method, and the baselines."""

from ocad.models.base import Model, NetworkModel

__all__ = ["Model", "NetworkModel"]
