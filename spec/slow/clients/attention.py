"""One launch of Triton's causal flash attention, of a size that plots well, checked against NumPy."""

from triton_device import activate
from triton_kernels import check_attention
from verdict import agrees

activate()
agrees("attention", check_attention(heads=1, length=12288))
