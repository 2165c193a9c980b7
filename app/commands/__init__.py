"""The subcommands of `heedmap`. Each imports torch only when it runs."""
