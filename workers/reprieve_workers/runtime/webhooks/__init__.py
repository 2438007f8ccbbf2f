"""Delivers the events in the ledger's outboxes, as Standard Webhooks."""
