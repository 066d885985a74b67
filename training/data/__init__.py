"""What jobs read and write: shards, embeddings, patches and the split ledger."""
