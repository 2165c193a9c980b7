"""Limits on any file. Each reader states its own (characters, rows, nodes) beside its code."""

MEGABYTE = 2**20

MAX_FILE_BYTES = 200 * MEGABYTE
MAX_UNPACKED_BYTES = 500 * MEGABYTE
MAX_JSON_DEPTH = 100
