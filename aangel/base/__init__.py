"""What every layer needs: errors, options, kernels, threads and a hash table."""
