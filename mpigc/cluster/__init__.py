"""Transport, launching, signals and SLURM: the only package that imports mpi4py."""
