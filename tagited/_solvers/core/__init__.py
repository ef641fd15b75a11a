"""What every method shares: its settings, the records, its log and the rules of privacy."""
