"""Adding tokens to a tokenizer while every existing id keeps its meaning, and fitting a checkpoint to the result."""
