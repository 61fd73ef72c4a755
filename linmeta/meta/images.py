"""Images on their way to a model. The engines see only positions in a pool, and a batch's pixels come when needed."""

from dataclasses import dataclass

import numpy as np

from linmeta.backends.devices import Device
from linmeta.backends.meta.engine import Rows
from linmeta.backends.meta.model import Architecture, Batch, Objective
from linmeta.core.arrays import Array
from linmeta.models.base import Model, Units, location_and_scale

_SAMPLED = 2**20  # pixels, which settle a channel's mean and spread
_PIECE = 2**24  # activations of the query images that are scored at a time


def with_channels(image: tuple[int, ...]) -> tuple[int, ...]:
    """An image's height, width and number of channels."""
    return (*image, 1)[:3]


@dataclass(frozen=True)
class Pool:
    """Flattened images in the user's dtype, and the centre and scale of each of their entries."""

    pixels: Array
    centre: Array
    scale: Array

    @classmethod
    def of(cls, images: Array, units: Units) -> "Pool":
        shape = with_channels(images.shape[1:])
        centre, scale = (np.broadcast_to(own, shape).flatten() for own in (units.centre, units.scale))
        return cls(images.reshape(len(images), -1), centre, scale)

    def to(self, device: Device) -> "Pool":
        return Pool(device.put(self.pixels), device.put(self.centre), device.put(self.scale))

    def fetch(self, batch: Batch) -> Batch:
        """The batch with standardised images in place of their positions."""
        xp = batch.xp
        taken = xp.take(self.pixels, xp.reshape(xp.asarray(batch.X, dtype=xp.int64), (-1,)), axis=0)
        images = (xp.asarray(taken, dtype=xp.float64) - self.centre) / self.scale
        return batch._replace(X=xp.reshape(images, (*batch.X.shape[:-1], -1)))


@dataclass(frozen=True)
class PooledModel:
    """A model, for an engine whose rows are positions in a pool on its device."""

    model: Model
    pool: Pool

    def objective(self, batch: Batch) -> Objective:
        return self.model.objective(self.pool.fetch(batch))

    def compiled(self, architecture: Architecture) -> None:
        return None


def channel_units(pool: Array, positions: Array) -> Units:
    """Each channel's mean and spread, over evenly spaced rows. Pixels share them, as they share the filters."""
    sample = pool[positions[:: 1 + len(positions) * pool[0].size // _SAMPLED]]
    channels = with_channels(pool.shape[1:])[2]
    return Units(*location_and_scale(sample.reshape(-1, channels).astype(np.float64), True))


def one_pool(pools: list[Array], positions: list[Array]) -> tuple[Array, list[Array]]:
    """The images that are in use, and the positions among those."""
    if all(pool is pools[0] for pool in pools):
        used, places = np.unique(np.concatenate(positions), return_inverse=True)
        ends = np.cumsum([len(own) for own in positions])
        return pools[0] if len(used) == len(pools[0]) else pools[0][used], np.split(places, ends[:-1])
    parts = [one_pool([pool], [own]) for pool, own in zip(pools, positions, strict=True)]
    starts = np.cumsum([0, *(len(pool) for pool, _ in parts[:-1])])
    shifted = [start + places for start, (_, (places,)) in zip(starts, parts, strict=True)]
    return np.concatenate([pool for pool, _ in parts]), shifted


def in_pieces(rows: Rows, tasks: Array, model: Architecture) -> tuple[Rows, Array]:
    """The tasks with their query sets cut up, each piece behind its own support set, and whose each piece is."""
    pieces, owners, sizes = [], [], []
    for owner, (first, split, last) in enumerate(rows.cuts[tasks].tolist()):
        length = max(_PIECE // (1 + model.activations), split - first)  # or the support set would be most of the work
        for start in range(split, max(last, split + 1), length):
            stop = min(start + length, last)
            pieces.append(np.r_[first:split, start:stop])
            owners.append(owner)
            sizes.append((split - first, stop - start))
    order = np.concatenate(pieces)
    ends = np.cumsum(sizes).reshape(-1, 2)
    return Rows(rows.X[order], rows.y[order], np.column_stack([np.append(0, ends[:-1, 1]), ends])), np.array(owners)
