"""Against real Spark, Ray, Hadoop, Open MPI and Slurm. `make engines` runs these."""
