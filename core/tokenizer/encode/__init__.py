"""From words to ids and back: our kernels, their plain reference, and the stock libraries."""
