"""Explaining many inputs into a folder of Parquet files, in one process or on a cluster."""
