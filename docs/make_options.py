"""Print docs/options.md from the options' declarations. `make docs` runs this."""

from aangel.algos.catalogue import ALGORITHMS
from aangel.api.prediction import PredictionOptions
from aangel.base.flags import flag_of
from aangel.data.options import DataOptions, StorageOptions
from aangel.launch.cluster import ClusterOptions
from aangel.node.settings import NetworkOptions


def table(options: dict) -> None:
    print("| Python | Flag | Meaning | Values | Default |\n|---|---|---|---|---|")
    for name, option in options.items():
        default = option.unset or f"`{option.default}`"
        flag = flag_of(name, option)
        print(f"| `{name}` | `{flag}` | {option.meaning} | {option.allowed} | {default} |")


declared = {name: algorithm.options.declared() for name, algorithm in ALGORITHMS.items()}
common = {
    name: option
    for name, option in next(iter(declared.values())).items()
    if all(others.get(name) is option for others in declared.values())
}
print("# Options\n\n`make docs` writes this page from the declarations in the code.")
print("\n## Data\n\n`predict` and `evaluate` take those from `format` to `date_order` too.\n")
table(data := DataOptions.declared() | StorageOptions.declared())
print("\n## Every algorithm\n")
table({name: option for name, option in common.items() if name not in data})
for name, options in declared.items():
    print(f"\n## `{name}`\n\n{ALGORITHMS[name].summary}.\n")
    table({name: option for name, option in options.items() if name not in common})
print("\n## `predict`\n\nAll but `threads` need a [cluster](prediction.md).\n")
table({name: each for name, each in PredictionOptions.declared().items() if name not in data})
print("\n## Processes\n\nIn Python these are arguments of a [cluster](clusters.md).\n")
table(ClusterOptions.declared() | NetworkOptions.declared())
