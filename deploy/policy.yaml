# What every sandbox may do: at first, no network.
version: 1
limits: {memory: 1GiB}
