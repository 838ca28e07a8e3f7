"""The registry's database: its tables, and every SQL statement."""
