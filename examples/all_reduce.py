"""Try it: dibs run --tasks 2 -- python examples/all_reduce.py"""

import torch
import torch.distributed as distributed

distributed.init_process_group("gloo")
rank, size = distributed.get_rank(), distributed.get_world_size()
total = torch.tensor([rank + 1])
distributed.all_reduce(total)
print(f"rank {rank} of {size}: {total.item()}")
distributed.destroy_process_group()
