"""A SEcube token without the hardware: a FUSE volume, and a model of the stock firmware behind it."""
