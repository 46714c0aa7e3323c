"""Runs clickhouse-local out of libchdb.so: clickhouse_local.py LIBRARY [OPTION...]"""

import ctypes
import sys

engine = ctypes.CDLL(sys.argv[1])
engine.chdb_query_cmdline.restype = ctypes.c_void_p
engine.chdb_result_error.restype = ctypes.c_char_p

arguments = [b"clickhouse", *map(str.encode, sys.argv[2:])]
result = engine.chdb_query_cmdline(len(arguments), (ctypes.c_char_p * len(arguments))(*arguments))
error = engine.chdb_result_error(ctypes.c_void_p(result))
sys.exit(error.decode() if error else 0)
