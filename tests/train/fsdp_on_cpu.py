"""Runs a script with accelerate's FSDP switched on for CPU ranks. PyTorch can shard there; accelerate does not try."""

import runpy
import sys

from accelerate.state import AcceleratorState
from accelerate.utils import DistributedType

stock = AcceleratorState.__init__


def with_fsdp(self, *arguments, fsdp_plugin=None, mixed_precision=None, **options):
    stock(self, *arguments, fsdp_plugin=fsdp_plugin, mixed_precision=mixed_precision, **options)
    if fsdp_plugin:
        self.fsdp_plugin = fsdp_plugin
        if self._mixed_precision != "no":
            fsdp_plugin.set_mixed_precision(self._mixed_precision)
    if getattr(self, "fsdp_plugin", None):
        self.distributed_type = DistributedType.FSDP


AcceleratorState.__init__ = with_fsdp
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
