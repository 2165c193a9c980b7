"""Reading users' files: tables, documents, pairs, graphs, patients' records and word vectors."""
