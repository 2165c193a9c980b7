"""What a batch needs to know of the tasks: how their data sets are read and their labels scored."""
