"""Spreads a frozen base's layers over ranks with FSDP2.

Adapters come later, so FSDP2 never manages them. It gathers weights in a layer's hooks, outside
the `forward` that `Layers` may recompute, so each rank is free to recompute what it must.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.nn import Parameter
from transformers.modeling_layers import GradientCheckpointingLayer


def shard(model: Any, device: torch.device, group: dist.ProcessGroup) -> None:
    """Only rank 0's model needs values. No device holds more than one whole layer at a time."""
    mesh = DeviceMesh.from_group(group, device.type)
    layers = [m for m in model.base_model.modules() if isinstance(m, GradientCheckpointingLayer)]
    # The embeddings and the head stay whole: ranks call the head unequally often.
    inner = {id(weight) for layer in layers for weight in layer.parameters()}
    whole = [weight for weight in model.parameters() if id(weight) not in inner]
    _copy_from_rank_0([*whole, *model.buffers()], device, group)
    for layer in layers:
        _copy_from_rank_0([*layer.parameters()], device, group)
        fully_shard(layer, mesh=mesh)
    fully_shard(model.base_model, mesh=mesh, ignored_params=set(whole))


def _copy_from_rank_0(
    tensors: Sequence[Tensor], device: torch.device, group: dist.ProcessGroup
) -> None:
    dtypes = [[tensor.dtype for tensor in tensors]]  # loading keeps a few weights in float32
    dist.broadcast_object_list(dtypes, src=0, group=group)
    for tensor, dtype in zip(tensors, dtypes[0], strict=True):
        values = torch.empty(tensor.shape, dtype=dtype, device=device)
        if not group.rank():
            values.copy_(tensor)
        dist.broadcast(values, src=0, group=group)
        # Swapped, so that tied weights stay tied; for an alias, since the broadcast may still
        # hold `values`, and only a tensor that nothing else holds can be swapped.
        alias = Parameter(values, False) if isinstance(tensor, Parameter) else values.detach()
        torch.utils.swap_tensors(tensor, alias)
