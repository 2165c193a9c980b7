"""Explaining a whole data set into a folder of Parquet files, and reading that folder.

    inputs, columns, logs -> run -> job, on workers -> folder -> summary, compare

`scoring` and `labels` mark each row against its label, and `resume` finds what an earlier run left to do. Only `run`,
`job` and `workers` import torch.
"""
