"""Random tables for property tests.

kinds    the types of column: their values, the ways to spell one, and its JSON
stores   how each store declares, writes and selects them
tables   tables of random shape, names and content
"""
