"""The operator's service: members, rounds, jobs, feedback and the ledger."""
