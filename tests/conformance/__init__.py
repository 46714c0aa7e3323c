"""What holds on every store. `--store NAME` chooses among those of tests/generated/stores.py.

No test asks which store it has: what differs is declared by its subclass of Store. One database
serves all the tests of a worker, and they share tables where they can, since some stores take
seconds to create one.
"""
