"""The section of each experiment's page that says how to run it, made from the book's plan."""

import shlex

import pandas as pd
import yaml

from cwlib.book import display, estimates, results, run

# Where an experiment's results are, if not in the chapter of its own name.
CHAPTERS = {"ablation": "ablations", "finetune": "ablations", "protocol": "differences"}
CHAPTERS |= {"default": "beyond", "ladder": "beyond"}
# What fetch.py calls a dataset, if not by its own name.
FETCHED = {"folder": "photos", "scenes": "", "cocostuff27": "coco stuff-json"}
FETCHED |= {"cocostuff3": FETCHED["cocostuff27"]}


def guide(notebook: str) -> str:
    """Markdown: the data, the whole command, and what each of the book's runs costs and gives."""
    runs = {name: given for name, (kind, given) in run.plan("book").items() if kind == notebook}
    studies = {name: results.planned(name) for name in runs}
    used = (images.dataset for s in studies.values() for images in (*s.train_on, *s.test_on))
    data = dict.fromkeys(word for name in used for word in FETCHED.get(name, name).split())
    rows = [
        [name, len(study.trained) * len(study.seeds), *estimates.cost(study)[:2]]
        for name, study in studies.items()
    ]
    costs = pd.DataFrame(rows, columns=["Run", "Models", "Core hours", "Cache GB"])
    first = next(iter(runs))
    parameters = yaml.safe_dump(runs[first], sort_keys=False, default_flow_style=None, width=60)
    return f"""## Run it

In a checkout, after `make install` and with `.venv` active:

```sh
python data_scripts/fetch.py {" ".join(data)}
papermill book/experiments/{notebook}.ipynb out.ipynb --log-output -y {shlex.quote(parameters)}
```

That is the run `{first}`. `make experiments ONLY=NAME` makes any of these, with
[estimated](../running.md) costs on a CPU in float32:

{display.markdown(costs)}

Expect records in `book/records/{notebook}`, and at the end of `out.ipynb` the scores that are in
[its chapter](../chapters/{CHAPTERS.get(notebook, notebook)}.ipynb). A result that is on record
and still holds is not measured again; add `-p records runs/records` to repeat it.

## The notebook"""
