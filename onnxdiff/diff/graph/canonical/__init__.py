"""Matching two models through what optimizers and quantizers do to them.

Both are put in a canonical form, in which a layer reads the same whether it is fused, quantized or written
out. The two forms are matched, and what that shows is then said of the files' own nodes and constants.
"""
