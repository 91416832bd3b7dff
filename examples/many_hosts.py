"""Train on hosts that ssh reaches and that have aangel. The data is in this process's memory.

python examples/many_hosts.py node-a node-b node-c --remote-python '~/venv/bin/python'
"""

import argparse
import json

import numpy as np
import scipy.sparse as sp

import aangel

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("hosts", nargs="+")
    parser.add_argument("--remote-python", default="python3")
    parser.add_argument("--ssh", default="ssh")
    args = parser.parse_args()

    random = np.random.default_rng(0)
    x = sp.random_array((100_000, 2000), density=0.01, format="csr", rng=random)
    y = x @ random.normal(size=2000) > 0
    with aangel.SSHCluster(args.hosts, remote_python=args.remote_python, ssh=args.ssh) as cluster:
        model = aangel.LogisticRegression(cluster=cluster).fit(x[:90_000], y[:90_000])
    print(json.dumps(model.evaluate(x[90_000:], y[90_000:])))
