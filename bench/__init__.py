"""SnugRT beside its peers. Run `python -m bench --help` in a checkout."""
