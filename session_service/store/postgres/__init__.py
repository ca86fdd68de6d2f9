"""The store in PostgreSQL, shared by any number of replicas. Start at store.py."""
