"""Speed and accuracy of pykernels beside its peers. `python -m bench --help` lists the commands."""
