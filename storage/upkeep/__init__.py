"""Looking after a registry: audits, aliases, removal, takedowns and transfer."""
